package horovod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/tensor"
)

var errJoined = errors.New("this rank has joined, and makes no calls until all have")

// joining is one join of this rank, which any number of calls of Join may wait for.
type joining struct {
	offered  bool
	progress progress
	// newest is the rank to return. When the join is decided it is the rank that joined last, until the ranks have
	// compared their progress.
	newest int
	ended  callback.Future
}

// progress is what a rank has done since the last join. The rank with the most has the newest weights.
type progress struct{ updates, calls int64 }

// Join is for a rank that has run out of data. After the calls that it has made, it stands in for all further uses by
// the other ranks, until they have all joined. First it flushes each [Optimizer] that has passes waiting, so that none
// is lost, and all ranks begin their next count of passes together. It leaves out one whose parameters a later
// NewOptimizer has taken.
//
// It returns, on all ranks, one whose weights are the newest: a rank that has taken the most updates since the last
// join, and then made the most calls. That is the rank that joined last, if it is such a one. The other ranks need its
// weights and its optimizer's state, from BroadcastParameters and BroadcastState.
//
// A rank that stands in supplies the identity of a reduction and no rows, and an average is over the ranks that are
// still active. A broadcast from it fails, as do Gather and Scatter.
//
// A join never times out. If ctx ends first, the rank stays joined, and Join may be called again, before any other call
// of the session, to get the result of that same join.
func (s *Session) Join(ctx context.Context) (newest int, err error) {
	if err := recording.Forbid(ctx, "Session.Join"); err != nil {
		return 0, err
	}
	for _, o := range s.optimizersToFlush() {
		o.Flush(ctxkey.Uncancellable(ctx))
	}
	j, err := s.beginJoin()
	if err == nil {
		err = j.ended.Wait(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("horovod: Join: %w", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unreturnedJoin == j {
		s.unreturnedJoin = nil
	}
	return j.newest, nil
}

// beginJoin returns the join to wait for, which may be one that an earlier call has left.
func (s *Session) beginJoin() (*joining, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closing:
		return nil, ErrClosed
	case s.unreturnedJoin != nil:
		return s.unreturnedJoin, nil
	case s.failure != nil:
		return nil, s.failure
	}
	j := cmp.Or(s.joining, new(joining))
	s.joining = j
	s.flush()
	return j, nil
}

// notePassesWaiting is told whether an optimizer has passes that a join has to flush.
func (s *Session) notePassesWaiting(o *Optimizer, waiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiting {
		s.unflushed[o] = true
	} else {
		delete(s.unflushed, o)
	}
}

// dropReplaced keeps a join from flushing the optimizers whose parameters a new one has taken over. The program has
// most likely abandoned their passes. One that it still uses comes back with its next Step.
func (s *Session) dropReplaced(successor *Optimizer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.unflushed, func(o *Optimizer, _ bool) bool {
		return slices.ContainsFunc(o.slots, func(old *slot) bool { return successor.steps(old.name) })
	})
}

// optimizersToFlush returns none if the join has begun already. They may share variables, so all ranks get one order.
func (s *Session) optimizersToFlush() []*Optimizer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joining != nil || s.unreturnedJoin != nil {
		return nil
	}
	return slices.SortedFunc(maps.Keys(s.unflushed), func(a, b *Optimizer) int { return cmp.Compare(a.name(), b.name()) })
}

// offerJoin needs mu, and all other calls to have been offered.
func (s *Session) offerJoin(j *joining) {
	j.offered = true
	j.progress = s.progress
	s.progress = progress{}
	c := s.book.open(match.JoinName)
	c.request = newRequest(newSignature(kindJoin), []Option{Priority(math.MinInt)})
	c.join = j
	c.ready, c.done, c.claim = true, j.ended.Done, c.encode()
	s.offer(match.JoinName)
}

// acceptJoinLocked lets this rank make calls again, once all have joined.
func (s *Session) acceptJoinLocked(last int) {
	s.joining.newest = last
	s.unreturnedJoin = s.joining
	s.joining = nil
	// A use that gave up on this rank before it joined is one that it was never going to make.
	s.book.forgetOwed()
}

// findNewest is the transfer of a join.
func (s *Session) findNewest(j *joining) error {
	all := make([]int64, 2*s.Size())
	err := s.data.AllGather(uncancelled, tensor.BufferOf(all), tensor.BufferOf([]int64{j.progress.updates, j.progress.calls}))
	for rank := range s.Size() {
		if slices.Compare(all[2*rank:][:2], all[2*j.newest:][:2]) > 0 {
			j.newest = rank
		}
	}
	return err
}

// checkJoined says why a call cannot do without the ranks that have joined, or returns nil.
func (s *signature) checkJoined(rootActive bool) error {
	switch {
	case s.kind.rooted() && !rootActive:
		return &collective.RankError{Rank: s.root, Err: fmt.Errorf("%w: the root has joined", collective.ErrMismatch)}
	case s.kind == kindGather || s.kind == kindScatter:
		return fmt.Errorf("%w: a rank that holds rows of the table has joined", collective.ErrMismatch)
	}
	return nil
}
