package collective

import (
	"fmt"
	"time"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a group keeps only for its status.
type statusState struct {
	entry     liveset.Entry
	rankMap   liveset.RankMap
	sightings liveset.Sightings[callSighting]
}

// callSighting names one call in the flight recorder.
type callSighting struct {
	log  string
	kind flight.Kind
	call int
}

func init() {
	liveset.RankMapOf = func(g liveset.Group) liveset.RankMap { return g.(*Group).status.rankMap }
}

// publishStatus is for a first group, whose status covers those that are split from it.
func (g *Group) publishStatus() {
	g.status.rankMap = liveset.RankMap{Rank: g.rank, Size: g.size}
	liveset.Add(&g.status.entry, g, (*Group).readStatus)
	liveset.NoteRank()
}

func (g *Group) readStatus() live.Status {
	s := live.Status{Kind: live.KindGroup, ID: g.status.entry.ID(), State: live.StateOpen, Rank: g.rank, Size: g.size}
	g.mu.Lock()
	closed := g.closed // Its splits may be open all the same.
	g.mu.Unlock()
	if err := g.broken.Load(); err != nil && !closed {
		s.State, s.Error = live.StateFailed, liveset.Text((*err).Error())
	}

	var keys []callSighting
	var waits []live.Wait
	now := time.Now()
	for _, log := range g.appendBusyLogs(nil) {
		for i := range log.Entries {
			if e := &log.Entries[i]; e.State == flight.Waiting {
				keys, waits = append(keys, callSighting{log.ID, log.Kind, e.Call}), append(waits, waitOf(log.Kind, e, now))
			}
		}
	}
	g.status.sightings.Date(keys, waits)
	liveset.AddWaits(&s, waits...)
	return s
}

// appendBusyLogs takes the calls under way from the flight recorder, so a call does nothing more for a status. The private
// groups of a session or a store have no logs, and their keepers say what they are used for.
func (g *Group) appendBusyLogs(logs []flight.LogRecord) []flight.LogRecord {
	switch now := usage(g.users.Load()); {
	case g.flight.calls == nil:
		return logs
	case now.inCollective():
		logs = append(logs, g.flight.calls.Copy())
	case !now.isIdle():
		logs = append(logs, g.flight.messages.Copy())
	}
	for child := range g.family() {
		logs = child.appendBusyLogs(logs)
	}
	return logs
}

func waitOf(kind flight.Kind, e *flight.Entry, now time.Time) live.Wait {
	w := live.Wait{Name: e.Name, Phase: live.PhaseWaiting, Since: now}
	if kind == flight.Group {
		w.Name = fmt.Sprintf("%s, call %d", e.Name, e.Serial) // The number shows which ranks are in the same call.
	}
	for _, rank := range e.WaitsFor {
		w.Ranks = append(w.Ranks, live.RankRange{From: rank, To: rank})
	}
	return w
}

// publishStart shows that this rank waits to meet the others, until withdraw is called.
func publishStart(place launcher.Place) (withdraw func()) {
	defer liveset.NoteRank()
	return liveset.AddStart(live.KindGroup, liveset.RankMap{Rank: place.Rank, Size: max(place.Size, place.MinSize, place.Rank+1)}, "collective.Init")
}
