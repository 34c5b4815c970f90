package tcp

import (
	"context"
	"errors"
	"sync"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/sched/recording"
)

// end is one rank of one group.
type end struct {
	family  *family
	id      uint64
	job     backend.Job
	peers   []*peer // nil for this rank
	monitor backend.Monitor
	splits  uint64 // the calls of Split so far, which is the same number on every rank

	calls   sync.RWMutex // read-locked by each Exchange
	dials   sync.WaitGroup
	closing sync.Once
}

// peer is the way to one rank.
type peer struct {
	addresses  []string // that may lead to its listener, the likeliest first
	link       link
	send, recv lane
}

// newEnd returns an end with no connections, whose monitor has yet to be started. addresses are by rank.
func newEnd(f *family, id uint64, job backend.Job, addresses [][]string) *end {
	e := &end{family: f, id: id, job: job, peers: make([]*peer, job.Size)}
	for rank := range addresses {
		if rank == job.Rank {
			continue
		}
		p := &peer{addresses: addresses[rank], link: link{settled: make(chan struct{})}}
		p.send = lane{peer: rank, link: &p.link, sending: true}
		p.recv = lane{peer: rank, link: &p.link}
		e.peers[rank] = p
	}
	return e
}

func (e *end) others(yield func(rank int, p *peer) bool) {
	for rank, p := range e.peers {
		if p != nil && !yield(rank, p) {
			return
		}
	}
}

func (e *end) Rank() int { return e.job.Rank }

func (e *end) Size() int { return e.job.Size }

// Split only adds the new group to the family. Reconnect then has its ranks make two exchanges through this group, and
// closes it if they fail. A rank that passes the second knows that every rank passed the first, so all had added the
// group before any could use or close it. A notice or a dialer for an unknown group can therefore be turned away.
func (e *end) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	// A call that is refused must not be counted, since the other ranks do not see it.
	if err := recording.Forbid(ctx, "Backend.Split"); err != nil {
		return nil, err
	}
	e.splits++
	addresses := make([][]string, len(ranks))
	for i, rank := range ranks {
		if p := e.peers[rank]; p != nil {
			addresses[i] = p.addresses
		}
	}
	return backend.Reconnect(ctx, e, ranks, e.job, func(_ context.Context, job backend.Job) (backend.Backend, error) {
		job.Swap = nil // it would keep this end in memory for as long as the child
		child := newEnd(e.family, splitID(e.id, e.splits), job, addresses)
		if err := e.family.addSplit(e, child, ranks); err != nil {
			return nil, err
		}
		return child, nil
	})
}

func (e *end) Abort(cause error) { e.monitor.Abort(cause) }

// changed is the monitor's callback. If nothing is wrong, the peer has rung to ask for a connection.
func (e *end) changed(rank int) {
	// The peer is looked at first, so that a failure that comes in between is not taken for its goodbye.
	peerErr := e.monitor.Err(rank)
	switch {
	case e.monitor.Err(e.job.Rank) != nil || e.monitor.Silent(rank):
		e.peers[rank].link.interrupt()
	case peerErr != nil:
		e.peers[rank].link.notePeerLeft()
	case rank < e.job.Rank:
		e.startDial(rank)
	}
}

func (e *end) Close(cause error) error {
	e.closing.Do(func() {
		e.monitor.Close(cause) // this interrupts every link
		e.calls.Lock()
		defer e.calls.Unlock()
		e.dials.Wait()

		var links sync.WaitGroup
		for rank, p := range e.others {
			if p.link.connection() != nil {
				linger := !e.monitor.Silent(rank) && !errors.Is(cause, backend.ErrAborted)
				links.Go(func() { p.link.close(linger) })
			}
		}
		links.Wait()
		e.family.remove(e)
	})
	return nil
}
