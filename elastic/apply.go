package elastic

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// applyPusher is the Pusher that apply is given. Its ops wait for the commit, and run only if the step is applied.
type applyPusher struct {
	commit *commit
	// opEnded is the commit's applyOpEnded, made once for all ops.
	opEnded callback.Done
	// replayCtx, if set, takes the place of the context of each push, since apply knows only that of the recording.
	replayCtx context.Context

	mu     sync.Mutex
	closed bool
}

var errLatePush = errors.New("the Pusher of a commit is used after apply has returned")

func (p *applyPusher) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	c, v := p.commit, p.commit.view
	e, state := v.process.engine, v.process.state
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		// The step may have been applied without this change, so the state is not what the program means it to be.
		v.failForWrite(fmt.Errorf("op %q: %w", op.Name, errLatePush))
		return
	}

	gated := v.accessScratch[:0]
	gated = append(gated, vars.Read(c.result), vars.Access(dep.NewAccess((*dep.Var)(v.order), dep.Peek)))
	written := make([]*stateVariable, 0, 8)
	for _, a := range access {
		// A step that the ranks have decided must not be failed for an anomaly, or they would all drop their state.
		a = vars.Access(dep.Access(a).Plain())
		if s := state.byVariable[dep.Access(a).Var()]; s != nil && dep.Access(a).Mode().Writes() {
			if err := s.checkWrites(); err != nil {
				v.failForWrite(err)
			}
			written = append(written, s)
			a = keptIfSkipped(a)
		}
		gated = append(gated, a)
	}

	op.Always = false
	op.OnComplete = p.onComplete(op.OnComplete)
	if p.replayCtx != nil {
		ctx = p.replayCtx
	}
	e.Push(v.applyContexts.Derive(ctx, applyContext), op, gated...)
	v.accessScratch = gated
	for _, s := range written {
		s.lastWrite = s.LastWrite()
	}
}

// Require implements replicated.Checker.
func (p *applyPusher) Require(ref vars.Ref, parameter string) {
	v := p.commit.view
	if v.process.state.byVariable[(*dep.Var)(vars.Of(ref))] == nil {
		v.failForWrite(fmt.Errorf("the optimizer steps parameter %q, and State lacks its weights or some of the optimizer's state: "+
			"give it all of horovod.State, and do not call Reset afterwards", parameter))
	}
}

func (p *applyPusher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}

// keptIfSkipped changes a write so that a step that is not applied leaves no error in the variable.
func keptIfSkipped(a vars.Access) vars.Access {
	mode := dep.Update
	if dep.Access(a).Mode().IgnoresFailure() {
		mode = dep.Replace
	}
	return vars.Access(dep.NewAccess(dep.Access(a).Var(), mode))
}

// onComplete returns the OnComplete for an op, which calls the op's own too.
func (p *applyPusher) onComplete(own callback.Done) callback.Done {
	if own == nil {
		return p.opEnded
	}
	return func(err error) {
		p.opEnded(err)
		own(err)
	}
}

func (c *commit) applyOpEnded(err error) {
	if err != nil && c.outcome == protocol.Applied {
		c.spoil(err)
	}
}

// spoil comes before any other op can read what a failed op of apply has left. It aborts the group itself, and does not
// leave that to serve, so that nothing computed from that state can reach another rank.
func (c *commit) spoil(err error) {
	v := c.view
	c.spoiled.Store(true)
	cause := fmt.Errorf("step %d could not be applied: %w", c.step, err)
	v.process.spoiledBy.Store(&cause)
	v.process.dropState()
	if !v.leaveIfStateIsUnusable() {
		v.leaveIfOwnDeviceLoss(cause)
	}
	v.seal(seal{reason: protocol.Failed, cause: cause})
	v.group.Abort(v.regrouped)
}

// applyContext returns the context of an op of apply, or nil for the engine to refuse. The push does not wait for room, since
// the commit that could make room waits for apply. And the op's failure is not left to WaitAll, since it breaks the view, and
// is reported as the cause of that.
func applyContext(ctx context.Context) context.Context {
	if ctx == nil {
		return nil
	}
	return context.WithValue(ctxkey.OverLimit(context.WithoutCancel(ctx)), ctxkey.Excuse{}, excuseAll)
}
