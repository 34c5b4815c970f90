package engine

import (
	"context"

	"github.com/varflow/varflow/internal/sched/leanop"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func init() {
	leanop.IsEngine = func(p ops.Pusher) bool {
		_, ok := p.(*Engine)
		return ok
	}
	leanop.Push = func(ctx context.Context, engine ops.Pusher, op *ops.Op, access []vars.Access) {
		engine.(*Engine).push(ctx, op, kindLean, nil, access)
	}
	leanop.Start = func(ctx context.Context, engine ops.Pusher, op *ops.Op, access []vars.Access) leanop.Started {
		return engine.(*Engine).startLean(ctx, op, access)
	}
}

// startLean is leanop.Start. It mirrors push.
func (e *Engine) startLean(ctx context.Context, spec *ops.Op, access []vars.Access) leanop.Started {
	var by origin
	if ctx != nil && e.mayPushFast {
		by.ctx, by.from = e.enter(ctx)
	}
	if by.from == nil || by.from.recorder != nil {
		e.push(ctx, spec, kindLean, nil, access)
		return nil
	}
	e.disownForeign(access)
	if spec.Bytes > 0 {
		e.reserveBytes(&by, e.limits.countedBytes(spec))
	}
	e.lockWithRoom(&by, kindLean)
	t, _, ready := e.joinLocked(&by, spec, kindLean, access)
	endHere, plain := ready && e.pusherEndsLocked(t), ready && e.phase == open && !t.has(taskObserved)
	e.deps.Unlock()
	if !ready {
		return nil
	}
	if o, _ := e.judge(t); o.exists() || !plain {
		e.dispatchPushed(t, endHere)
		return nil
	}
	if t.has(taskLogged) {
		e.outside.logTurn(t)
	}
	return (*startedTask)(t)
}

// startedTask needs no asyncCall, since its done is called once, and Async never.
type startedTask task

func (t *startedTask) Done(engine ops.Pusher, err error) {
	engine.(*Engine).outside.endAfterDone((*task)(t), asyncCall{}, err)
}
