package kvstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/fault"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// This file has the calls that block until all workers have made them: their ops, and the simplest of them.

// Barrier waits for this worker's calls so far, and then for all other workers to have done the same.
func (s *Store) Barrier(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Barrier"); err != nil {
		return err
	}
	if !s.IsWorker() {
		return fmt.Errorf("kvstore: %w", errServer)
	}
	if s.negotiation == nil {
		return s.settle(ctx)
	}
	outcome := s.submitJointOp(ctx, "barrier", s.afterCallsSoFar(ctx), func(fault error) error {
		return s.meet(&meeting{name: "barrier", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx)}})
	})
	return s.engine.Wait(ctx, outcome)
}

// settle waits for this worker's calls so far. Their errors stay with the engine.
func (c *core) settle(ctx context.Context) error {
	c.engine.Clear(ctx, c.open)
	return c.engine.Wait(ctx, c.open)
}

// afterCallsSoFar returns the accesses of an op that follows this worker's calls so far. Later calls follow those too,
// but not the op.
func (c *core) afterCallsSoFar(ctx context.Context) []vars.Access {
	c.engine.Clear(ctx, c.open)
	return []vars.Access{vars.Read(c.open)}
}

// betweenCalls returns the accesses of an op that follows this worker's calls so far, and that all later ones follow.
func (c *core) betweenCalls() []vars.Access {
	return []vars.Access{vars.Access(dep.NewAccess((*dep.Var)(c.open), dep.Replace))}
}

// unlessEnded drops the accesses of a call whose ctx has ended. Its op only tells the other workers so, and must hold back no
// call that they are waiting for.
func unlessEnded(ctx context.Context, access []vars.Access) []vars.Access {
	if ctx != nil && ctx.Err() != nil {
		return nil
	}
	return access
}

// submitJointOp pushes the op of a call that blocks and that all workers make. The variable that it returns holds its outcome.
//
// The other workers count on this one's meetings. So body always runs, and to its end, even if the caller has stopped
// waiting. It is given the reason why the call cannot succeed, if there is one, to offer at its first meeting.
func (c *core) submitJointOp(ctx context.Context, name string, access []vars.Access, body func(obstacle error) error) *vars.Var {
	outcome, hadTurn := vars.New(name), false
	c.engine.Push(ctxkey.Uncancellable(ctx), ops.Op{
		Name: name, Always: true,
		Async: func(opCtx context.Context, done callback.Done) {
			hadTurn = true
			cause := cmp.Or(fault.OfInput(ops.InputErr(opCtx)), context.Cause(ctx))
			callback.Go(func(err error) {
				if err != nil {
					err = dep.Refusal{Cause: err} // which fails the outcome, and not the store
				}
				done(err)
			}, func() error { return body(cause) })
		},
		OnComplete: func(refusal error) {
			if !hadTurn {
				callback.Go(func(error) {}, func() error { return body(refusal) })
			}
		},
	}, append(access, vars.Overwrite(outcome))...)
	return outcome
}

// excludeArchiveCalls keeps this worker to one Snapshot, Restore, Save or LoadLatest at a time, so that none sees another's
// keys half done. A call whose ctx ends goes on without its turn, since it then fails, and must tell the other workers.
func (c *core) excludeArchiveCalls(ctx context.Context) (release func()) {
	if ctx == nil { // The engine refuses it.
		return func() {}
	}
	select {
	case c.archiveCall <- struct{}{}:
		return func() { <-c.archiveCall }
	case <-ctx.Done():
		return func() {}
	}
}
