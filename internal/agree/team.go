package agree

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/progress"
	"github.com/varflow/varflow/internal/comm/wire"
)

// team is this rank's side of some ranks that match calls among themselves: all ranks, or a pair. It is under the
// negotiator's lock.
type team[T any] struct {
	*machine[T]
	transfers
	watch *watch
	meter progress.Meter // of its transfers
	ends  []*linkEnd     // for each neighbour, but nil for the parent of the root
	log   *flight.Log
	pair  *pair[T] // nil in the team of all ranks

	joining bool  // it has this rank's join, and has yet to decide it
	failure error // of every use that it has not decided
}

// transfers is what a team has decided, and has yet to move: a batchQueue, or a pair.
type transfers interface {
	transferring() bool
	// transferNames lists those that are moving, or are the next to.
	transferNames() []string
}

// linkEnd is a link and the state of its two directions.
type linkEnd struct {
	*Link
	encoder encoder
	decoder decoder
}

// startTeam starts a reader and a writer for each neighbour. They wait for the lock, which the caller must hold.
func (n *Negotiator[T]) startTeam(p place, g *collective.Group, writers *sync.WaitGroup) *team[T] {
	t := &team[T]{machine: newMachine[T](p, n.cfg.Limits), watch: newWatch(p, n.cfg.Limits), ends: make([]*linkEnd, len(p.neighbours))}
	if n.cfg.Recurs != nil {
		t.names.maxSlots, t.names.recurs = manyKeptNames, n.cfg.Recurs
	}
	for neighbour, rank := range p.neighbours {
		if rank != nobody {
			end := &linkEnd{Link: NewLink(g, rank), encoder: encoder{maxEntries: t.names.maxSlots}}
			end.Context = n.cfg.Context
			t.ends[neighbour] = end
			writers.Go(func() { n.write(t, end) })
			n.goroutines.Go(func() { n.read(t, neighbour) })
		}
	}
	return t
}

// teams yields the team of all ranks, and then the pairs.
func (n *Negotiator[T]) teams(yield func(*team[T]) bool) {
	if !yield(n.all) {
		return
	}
	for _, t := range n.pairs {
		if !yield(t) {
			return
		}
	}
}

// flushLocked does what a team's machine asks for, and then whatever that has made possible.
func (n *Negotiator[T]) flushLocked(t *team[T]) {
	if t.pair != nil && t.isRoot() {
		t.release(math.MaxInt) // a pair gains nothing by waiting, since its link gathers what is ready
	}
	t.post(t.send)
	var joinFailure error
	for _, batch := range t.batches {
		if t.pair != nil {
			n.acceptInPairLocked(t, batch)
		} else if err := n.acceptLocked(batch); err != nil {
			joinFailure = err
		}
	}
	if len(t.stalls) > 0 {
		n.noteStallsLocked(t)
	}
	introduced := t.introduced
	t.clearOutput()

	for _, peer := range introduced {
		n.pairLocked(peer)
	}
	if joinFailure != nil {
		n.failLocked(t, joinFailure)
	}
	if !t.ready.empty() && len(n.underWay) == 0 {
		n.changed.Broadcast()
	}
	n.keepTickingLocked(t)
	n.leaveIfDoneLocked()
}

// post hands messages to the writers.
func (t *team[T]) post(envelopes []envelope) {
	for i := range envelopes {
		e := &envelopes[i]
		for to := e.to; to != 0; to = to.withoutLowest() {
			end := t.ends[to.lowest()]
			if end.encoder.empty() {
				end.Wake()
			}
			end.encoder.add(&e.message, e.repeats)
		}
	}
}

// write sends a link's messages until its team has failed and they have all gone.
func (n *Negotiator[T]) write(t *team[T], end *linkEnd) {
	defer n.writerEnded(t)
	end.Write(func(f *Frame) (last bool) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if t.pair != nil && t.failure == nil {
			t.pair.addPieces(end, f)
		}
		f.Head = end.encoder.take(f.Head)
		return t.failure != nil
	}, func(f *Frame, err error) {
		if len(f.Payloads) > 0 {
			n.piecesSent(t, err)
		}
	})
}

func (n *Negotiator[T]) writerEnded(t *team[T]) {
	n.mu.Lock()
	unexpected := t.failure == nil
	n.mu.Unlock()
	if unexpected {
		n.fail(t, ErrGoexit)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if t.pair != nil {
		n.failSendsLocked(t)
	}
}

// read feeds a link's messages to its team until the link fails.
func (n *Negotiator[T]) read(t *team[T], from int) {
	err := ErrGoexit
	defer func() { n.readerEnded(t, err) }()
	handle := func(m *message) error { return n.receiveLocked(t, from, m) }
	err = t.ends[from].Read(func(head []byte) error {
		n.mu.Lock()
		err := t.ends[from].decoder.decode(head, handle)
		n.flushLocked(t)
		n.mu.Unlock()
		if err != nil || t.pair == nil {
			return err
		}
		return n.readPieces(t, t.ends[from])
	})
}

func (n *Negotiator[T]) receiveLocked(t *team[T], from int, m *message) error {
	if p, ok := m.signal.(piece); ok && t.pair != nil {
		// Once the pair has failed it ignores decisions, so a piece may be for a receive that it has never started.
		if err := t.pair.expect(p); err != nil {
			return cmp.Or(t.failure, err)
		}
		return nil
	}
	if t.failure != nil {
		return nil
	}
	if m.part.Last >= n.Size() {
		return fmt.Errorf("rank %d speaks of rank %d: %w", t.neighbours[from], m.part.Last, wire.ErrMalformed)
	}
	if p, ok := m.signal.(pulse); ok {
		t.post(t.watch.receive(nil, from, p))
		return nil
	}
	if news, ok := m.signal.(stallNews); ok {
		n.spreadStallLocked(news, setOf(from))
		return nil
	}
	err := t.receive(from, m)
	if len(t.batches)+len(t.introduced) > 0 {
		// An introduction and the decision of a join must take effect in the order in which they came, since a pair that is
		// introduced first is part of the join.
		n.flushLocked(t)
	}
	return err
}

func (n *Negotiator[T]) readerEnded(t *team[T], err error) {
	n.fail(t, err)
	n.mu.Lock()
	defer n.mu.Unlock()
	if t.pair != nil {
		n.failReceivesLocked(t)
	}
}
