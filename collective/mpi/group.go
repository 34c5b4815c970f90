//go:build linux || darwin

package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
)

// group is one rank's end of a communicator.
type group struct {
	*process
	id      uint64 // the same on all its ranks
	comm    handle
	members []int // their ranks in the world
	self    int
	splits  uint64
	peers   []peer
	oneHost *bool // nil until onOneHost has found out

	aborted, closed atomic.Pointer[error]
	// starting is held to check the two above and start a transfer, and to drop messages that nobody will receive.
	starting sync.Mutex
	calls    atomic.Int32
	native   atomic.Pointer[context.Context] // of the collective under way
	stuck    *countdown                      // runs while a call should have ended, but is still in MPI; under process.mu
}

type peer struct {
	sent, received atomic.Int64
	left           atomic.Pointer[notice]
}

const worldID = 0

func (p *process) newGroup(id uint64, comm handle, members []int) *group {
	g := &group{process: p, id: id, comm: comm, members: members, self: slices.Index(members, p.rank), peers: make([]peer, len(members))}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groups[id] = g
	p.early = slices.DeleteFunc(p.early, func(n notice) bool {
		if n.Group == id {
			g.hear(n)
		}
		return n.Group == id
	})
	return g
}

func (g *group) Rank() int { return g.self }

func (g *group) Size() int { return len(g.members) }

// tag keeps a message that was never received from meeting a later group, to which MPI gives the same context.
func (g *group) tag() int { return int(g.id % math.MaxInt16) }

func (g *group) broken() error {
	closed := g.closed.Load() // first, so that an abort which came before it is seen too
	if err := cmp.Or(g.aborted.Load(), closed); err != nil {
		return *err
	}
	return nil
}

// causeAfter returns the error of a call that needs a rank that has left. It looks for an abort again, since that and the
// goodbye after it may both have been heard since the caller looked.
func (g *group) causeAfter(goodbye *notice) error { return cmp.Or(g.broken(), goodbye.cause) }

func (g *group) hear(n notice) {
	if n.Sent == abortNotice {
		g.aborted.CompareAndSwap(nil, &n.cause)
	} else if n.From >= 0 && n.From < int64(len(g.peers)) {
		g.peers[n.From].left.Store(&n)
	}
}

func (g *group) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	g.splits++
	color, key := undefined, slices.Index(ranks, g.self)
	if len(ranks) > 0 {
		color = ranks[0]
	}
	var comm handle
	err := g.collective(ctx, func() error {
		return g.call(g.commSplit, g.comm, uintptr(color), uintptr(key), uintptr(unsafe.Pointer(&comm)))
	})
	if err != nil || len(ranks) == 0 {
		return nil, err
	}
	members := make([]int, len(ranks))
	for i, r := range ranks {
		members[i] = g.members[r]
	}
	id := fnv.New64a()
	fmt.Fprintln(id, g.id, g.splits, color)
	return g.newGroup(id.Sum64(), comm, members), nil
}

func (g *group) Abort(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Load() == nil && g.aborted.CompareAndSwap(nil, &cause) {
		g.tellAll(cause, func(*peer) int64 { return abortNotice })
	}
}

func (g *group) Close(cause error) error {
	g.mu.Lock()
	for _, other := range g.groups {
		if other == g || g.id == worldID {
			other.leaveLocked(cause)
		}
	}
	g.mu.Unlock()
	if g.id != worldID {
		return nil
	}

	// A rank that has done its work waits for the others as long as they take. One that has failed does not.
	if !ownAccord(cause, g.self) {
		countdown := g.endJobLater(cause)
		defer countdown.stop()
	}
	<-g.finalized
	return g.failure
}

func (g *group) leaveLocked(cause error) {
	g.starting.Lock()
	defer g.starting.Unlock()
	if g.closed.CompareAndSwap(nil, &cause) {
		if aborted := g.aborted.Load(); aborted != nil { // or the goodbye could reach a third rank before the abort does
			g.tellAll(*aborted, func(*peer) int64 { return abortNotice })
		}
		g.tellAll(cause, func(p *peer) int64 { return p.sent.Load() })
	}
}

func (g *group) tellAll(cause error, sent func(*peer) int64) {
	for r, worldRank := range g.members {
		if r != g.self {
			g.tell(worldRank, notice{noticeHead{g.id, int64(g.self), sent(&g.peers[r])}, cause})
		}
	}
	select {
	case g.nudge <- struct{}{}:
	default:
	}
}

// tendLocked drops what is sent to a broken group, since its senders cannot cancel, and frees a group that all have left.
func (g *group) tendLocked() (finished bool, err error) {
	g.setStuckLocked(g.reasonToEndCalls())
	if g.broken() == nil {
		return false, nil
	}

	g.starting.Lock()
	defer g.starting.Unlock()
	for found := true; found; {
		if _, found, err = g.receiveAny(g.comm, g.tag()); err != nil {
			return false, err
		}
	}
	for r := range g.peers {
		if r != g.self && g.peers[r].left.Load() == nil {
			return false, nil
		}
	}
	if g.closed.Load() == nil || g.calls.Load() > 0 {
		return false, nil
	}
	return true, g.call(g.commFree, uintptr(unsafe.Pointer(&g.comm)))
}

// reasonToEndCalls returns why the calls under way should end, or nil if there are none or they may go on.
func (g *group) reasonToEndCalls() error {
	if g.calls.Load() == 0 {
		return nil
	}
	if ctx := g.native.Load(); ctx != nil {
		return cmp.Or(g.broken(), context.Cause(*ctx), g.failedLeaver())
	}
	return g.broken()
}

// setStuckLocked starts the group's countdown if there is a reason, and stops it if there is none.
func (g *group) setStuckLocked(reason error) {
	switch {
	case reason != nil && g.stuck == nil:
		g.stuck = g.endJobLater(reason)
	case reason == nil && g.stuck != nil:
		g.stuck.stop()
		g.stuck = nil
	}
}

// failedLeaver returns the cause with which a rank left because of another. A rank that left of its own accord has done
// its part of the collective under way, however long the rest takes.
func (g *group) failedLeaver() error {
	for r := range g.peers {
		if n := g.peers[r].left.Load(); n != nil && !ownAccord(n.cause, r) {
			return n.cause
		}
	}
	return nil
}

func ownAccord(cause error, rank int) bool {
	// A rank that leaves because some other group was aborted has failed too.
	return backend.BlameOf(cause).Rank == rank && !errors.Is(cause, backend.ErrAborted)
}
