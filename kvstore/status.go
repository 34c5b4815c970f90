package kvstore

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a store keeps only for its status.
type statusState struct {
	entry     liveset.Entry
	rankMap   liveset.RankMap
	progress  agree.Progress
	sightings liveset.Sightings[requestSighting]
	hasEnded  atomic.Bool // Close has returned
}

// requestSighting is a worker's oldest request to a server, or what this rank's server has had from its workers so far.
type requestSighting struct{ server, request int }

// These stand for this rank's server in a requestSighting. With ownUpdater, the number is that of an update.
const (
	ownServer  = -1
	ownUpdater = -2
)

func (c *core) publishStatus() {
	c.status.rankMap = liveset.RankMap{Rank: -1}
	if c.cfg.Group != nil {
		c.status.rankMap = liveset.RankMapOf(c.cfg.Group)
	}
	liveset.Add(&c.status.entry, c, (*core).readStatus)
}

func (c *core) withdrawStatus() {
	c.status.hasEnded.Store(true)
	c.status.entry.Remove()
}

// Status says what this rank of the store is doing now. Its waits are the uses that lack workers, the servers that have yet
// to answer it, the workers for which its own server waits, and that server's updater while it runs. Its counts are of the
// uses on which several workers agree: Inits, barriers and the like, and the rounds of any mode but Async.
//
// It waits for no op and no other rank, and may be called inside an op or an updater, and after Close.
func (s *Store) Status() live.Status { return s.readStatus() }

func (c *core) readStatus() live.Status {
	s := live.Status{
		Kind: live.KindStore, ID: c.status.entry.ID(), EngineID: liveset.EngineID(c.engine), State: live.StateOpen,
		Rank: c.status.rankMap.Rank, Size: c.status.rankMap.Size, Step: c.status.progress.Step(),
	}
	if c.negotiation != nil {
		c.negotiation.FillStatus(&s)
	}
	c.mu.Lock()
	closed := c.closed
	c.mu.Unlock()
	switch broken := c.mesh.Broken(); {
	case c.status.hasEnded.Load():
		s.State, s.Error = live.StateClosed, ""
		return s
	case closed:
		s.State, s.Error = live.StateClosing, ""
	case broken != nil:
		s.State, s.Error = live.StateFailed, liveset.Text(broken.Error())
	}
	liveset.AddWaits(&s, c.requestWaits()...)
	return s
}

// requestWaits returns the waits between workers and servers, and those for the updater.
func (c *core) requestWaits() (waits []live.Wait) {
	now, rankMap := time.Now(), c.status.rankMap
	var keys []requestSighting
	for server, request := range c.mesh.Unanswered {
		keys = append(keys, requestSighting{server, request})
		ranks := []live.RankRange{rankMap.Range(server, server+1)}
		waits = append(waits, live.Wait{Name: "a server's answer", Phase: live.PhaseWaiting, Since: now, Ranks: ranks})
	}
	// A server that holds a read back lists all its workers, so it is only sure to wait for one of them.
	if workers := c.server.Awaited(); len(workers) > 0 && c.cfg.Group != nil {
		keys = append(keys, requestSighting{ownServer, c.server.Requests()})
		ranks := []live.RankRange{rankMap.Range(slices.Min(workers), slices.Max(workers)+1)}
		waits = append(waits, live.Wait{Name: "the workers' requests", Phase: live.PhaseWaiting, Since: now, Ranks: ranks})
	}
	for _, u := range c.server.Updates() {
		keys = append(keys, requestSighting{ownUpdater, u.Number})
		waits = append(waits, live.Wait{Name: "the updater of key " + u.Key, Phase: live.PhaseRunning, Since: now})
	}
	c.status.sightings.Date(keys, waits)
	return waits
}
