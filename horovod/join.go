package horovod

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// workSinceJoin is what a rank has done since the last join. The rank with the most has the newest weights.
type workSinceJoin struct{ updates, calls atomic.Int64 }

// count leaves out sends and receives, of which the stages of a pipeline make different numbers for the same step.
func (w *workSinceJoin) count(r *request) {
	if r.role == amongAll {
		w.calls.Add(1)
	}
	if r.settings != nil { // each update makes one such call
		w.updates.Add(1)
	}
}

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
// still active. A broadcast from it fails, as do Gather, Scatter, AllGatherInto, and a Send or Recv that names it.
//
// A join never times out. If ctx ends first, the rank stays joined, and Join may be called again, before any other call
// of the session, to get the result of that same join. It fails on the session of an elastic job's view.
func (s *Session) Join(ctx context.Context) (newest int, err error) {
	if err := recording.Forbid(ctx, "Session.Join"); err != nil {
		return 0, err
	}
	if err := s.negotiator.CheckJoin(); err != nil {
		return 0, fmt.Errorf("horovod: Join: %w", err)
	}
	if !s.negotiator.HasJoined() {
		// The passes belong to earlier steps than that of ctx, and meet those of ranks that are at any step.
		flushing := ctxkey.Uncancellable(withoutStep(ctx))
		for _, o := range s.unflushed.sorted() {
			o.Flush(flushing)
		}
	}
	if newest, err = s.negotiator.Join(ctx); err != nil {
		return 0, fmt.Errorf("horovod: Join: %w", err)
	}
	return newest, nil
}

// findNewest is the transfer of a join. This rank makes no calls meanwhile, so its work stands.
func (x *executor) findNewest(j *agree.Join) error {
	own := []int64{x.work.updates.Swap(0), x.work.calls.Swap(0)}
	all := make([]int64, 2*x.size)
	err := x.group.AllGather(x.ctx, tensor.BufferOf(all), tensor.BufferOf(own))
	for rank := range x.size {
		if slices.Compare(all[2*rank:][:2], all[2*j.Result:][:2]) > 0 {
			j.Result = rank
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
	case s.kind == kindAllGatherInto:
		return fmt.Errorf("%w: a rank that holds a share of the rows has joined", collective.ErrMismatch)
	}
	return nil
}
