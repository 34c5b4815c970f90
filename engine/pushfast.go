package engine

import (
	"context"

	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// pushFast is push for the common case: an op with a Run and no option, on a few variables that the engine knows. Pushing
// limits an engine's throughput, so this leaves out all that such an op does not need. In any other case it does nothing
// and returns false.
func (e *Engine) pushFast(ctx context.Context, spec *ops.Op, access []vars.Access) bool {
	if ctx == nil || !e.mayPushFast || !hasOnlyRun(spec) || len(access) > inlineAccesses {
		return false
	}
	var list [inlineAccesses]dep.Access
	for i, a := range access {
		v := dep.Access(a).Var()
		if v == nil || !e.deps.Owns(v) {
			return false
		}
		for _, earlier := range list[:i] {
			if earlier.Var() == v {
				return false
			}
		}
		list[i] = dep.Access(a)
	}
	ctx, from := e.enter(ctx)
	if from.recorder != nil {
		return false
	}

	e.deps.Lock()
	if e.deps.Pushed() >= e.roomUntil && !from.inside {
		e.awaitRoomLocked(ctx, kindRun)
	}
	usable := e.phase == open && e.observers == nil
	for _, a := range list[:len(access)] {
		usable = usable && !a.Var().FreedLocked()
	}
	if !usable {
		e.deps.Unlock()
		return false
	}
	t := e.takeTaskLocked()
	handle := e.deps.Start(t.index)
	t.seq, t.ctx, t.flags, t.details.name = handle.Seq, ctx, taskSimple, spec.Name
	o := &t.ownOp
	o.run, o.inline, o.count, o.kind, o.flags, o.pool = spec.Run, list, uint8(len(access)), kindRun, 0, 0
	if e.logExtra != nil {
		e.giveLogsLocked(t)
	}
	if from.scope != nil {
		e.enterScopeLocked(t, from.scope, handle)
	}
	e.watchdog.NotePush()
	if e.deps.Join(handle, o.inline[:len(access)]) {
		e.queueAndUnlock(&t.task, from)
	} else {
		e.deps.Unlock()
	}
	return true
}

func hasOnlyRun(spec *ops.Op) bool {
	return spec.Run != nil && spec.Async == nil && spec.OnComplete == nil && spec.Priority == 0 && spec.Pool == "" &&
		spec.Bytes == 0 && !spec.Always && spec.Invalid == nil
}
