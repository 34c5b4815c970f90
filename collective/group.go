package collective

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/relay"
	"github.com/varflow/varflow/internal/launch/launcher"
)

// Group is one rank's handle on a set of ranks. It runs one collective at a time, and a call that overlaps another
// fails. Once a call has returned, no rank writes to its buffers, or uses what is in them.
//
// A buffer may be on a device, and ranks may differ in where theirs are.
//
// If the context of a call ends, the group is aborted, since the other ranks could not go on without this one.
type Group struct {
	backend     backend.Backend
	backendName string
	bootstrap   backend.Backend // MPI, if the ranks met through it; it ends with the group
	rank, size  int
	worldRank   int
	localRank   int
	host        uint64 // equal among ranks on one host

	users  atomic.Int64 // a usage
	lanes  []lane       // of Send and Recv
	broken atomic.Pointer[error]

	workspace
	status statusState
	flight flightState

	mu       sync.Mutex
	parent   *Group
	children map[*Group]bool // true for a duplicate, which ends with this group
	closed   bool
}

// New returns the group that b is one end of. Closing the group closes b.
func New(b backend.Backend) *Group { return newFirstGroup(b, readFlightSettings()) }

func newFirstGroup(b backend.Backend, settings flightSettings) *Group {
	g := newGroup(b)
	g.startRecorder(settings)
	g.publishStatus()
	return g
}

func newGroup(b backend.Backend) *Group {
	g := &Group{backend: b, rank: b.Rank(), size: b.Size(), worldRank: b.Rank(), localRank: b.Rank(), children: map[*Group]bool{}}
	if l, ok := b.(backend.LocalRanker); ok {
		g.localRank = l.LocalRank()
		g.host = launcher.HostID()
	}
	g.lanes = make([]lane, 2*g.size)
	g.workspace = newWorkspace(b)
	return g
}

// Rank is this rank's number, from 0.
func (g *Group) Rank() int { return g.rank }

// Size is the number of ranks.
func (g *Group) Size() int { return g.size }

// WorldRank is this rank's number in the first group, from which this one was split.
func (g *Group) WorldRank() int { return g.worldRank }

// LocalRank is this rank's number among those of the group that share its host, as for choosing a device.
func (g *Group) LocalRank() int { return g.localRank }

// Abort fails the waiting and later calls on every rank, with a [RankError] that names this rank and wraps
// [ErrAborted] and cause. It aborts the group's duplicates too, but not its splits.
func (g *Group) Abort(cause error) {
	var err error
	switch cause := cause.(type) { //nolint:errorlint // a relay is never wrapped
	case nil:
		err = &RankError{Rank: g.rank, Err: ErrAborted}
	case relay.Abort:
		err = cause.Err
	default:
		err = &RankError{Rank: g.rank, Err: fmt.Errorf("%w: %w", ErrAborted, cause)}
	}
	if g.broken.Load() == nil {
		g.reportEnd(err)
		// The other ranks hear only after the record, since a launcher may stop this one as soon as one of them exits.
		g.flight.recorder.WriteFailure(err)
	}
	if g.broken.CompareAndSwap(nil, &err) {
		g.abortBackend(err)
	}
	for child, duplicate := range g.family() {
		if duplicate {
			child.Abort(cause)
		}
	}
}

// Close leaves the group, and its duplicates. Calls that need this rank then fail with [ErrRankLost]. It does not wait
// for the other ranks, and its splits stay open.
func (g *Group) Close() error { return g.CloseWithError(nil) }

// CloseWithError is Close that tells the other ranks why. If cause is the error with which a call reported a lost rank,
// they get that same error, so the rank that was lost first keeps the blame.
func (g *Group) CloseWithError(cause error) error { return g.close(cause, false) }

func (g *Group) close(cause error, splits bool) error {
	g.mu.Lock()
	again := g.closed
	g.closed = true
	g.mu.Unlock()

	if !again {
		g.reportEnd(cause)
		g.recordClose(cause)
		defer g.flight.closeLogs()
	}
	var errs []error
	for child, duplicate := range g.family() {
		if duplicate || splits {
			errs = append(errs, child.close(cause, splits))
		}
	}
	if !again {
		farewell := backend.Lost(g.rank, cmp.Or(cause, errClosed))
		if lost, ok := cause.(*RankError); ok && !splits && backend.BlameOf(lost).Lost { //nolint:errorlint // as a call returned it
			farewell = lost
		}
		g.broken.CompareAndSwap(nil, &farewell)
		errs = append(errs, g.closeBackend(*g.broken.Load()))
		if g.bootstrap != nil {
			errs = append(errs, g.bootstrap.Close(*g.broken.Load()))
		}
	}
	g.disown()
	return errors.Join(errs...)
}
