package engine

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/engine/internal/callsite"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Push queues op after the earlier ops that it conflicts with. It does not keep access.
//
// It returns nothing: a wrong push is an op that fails unrun, so its error reaches the variables that it would have
// written. If ctx has ended when the op's turn comes, the op fails with the cause.
//
// Push blocks while MaxPending ops are pending, or the op's Bytes do not fit in MaxPendingBytes, unless ctx is an op's
// own or has ended.
func (e *Engine) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	if !e.pushFast(ctx, &op, access) {
		e.push(ctx, &op, kindOf(&op), nil, access)
	}
}

// Clear accepts the data of each variable as it is: in push order, it drops the error that the variable holds.
// It needs no worker, ignores cancellation, and works after Close.
func (e *Engine) Clear(ctx context.Context, v ...vars.Ref) {
	for _, ref := range v {
		e.push(ctx, &ops.Op{Name: "clear"}, kindClear, nil, []vars.Access{vars.Overwrite(vars.Of(ref))})
	}
}

// Free calls release, which may be nil, after all earlier uses of v, failed or not, with the highest priority.
// Any later use of v is a wrong push that fails with [ErrFreed]. Free ignores cancellation, and works after Close.
// release must not push or wait.
//
// If v is a tensor that a device has made, Free then returns its memory to the device's pool.
func (e *Engine) Free(ctx context.Context, v vars.Ref, release func()) {
	if recording.Forbid(ctx, "Free") != nil {
		return
	}
	whole := vars.Of(v)
	if memory := (*dep.Var)(whole).Memory(); memory != nil {
		release = thenRelease(release, memory)
	}
	e.push(ctx, &ops.Op{Name: "free", Run: bodyOf(release)}, kindFree, nil, []vars.Access{vars.Overwrite(whole)})
}

// thenRelease returns a function that calls first, which may be nil, and then releases memory even if that panics.
func thenRelease(first func(), memory dep.Memory) func() {
	return func() {
		defer memory.Release()
		if first != nil {
			first()
		}
	}
}

// pushAssignment pushes a Clear that also runs write, which is the module's own code and is short. It never waits for room.
func (e *Engine) pushAssignment(name string, v *dep.Var, write func()) {
	ctx := ctxkey.OverLimit(context.Background())
	e.push(ctx, &ops.Op{Name: name, Run: bodyOf(write)}, kindClear, nil, []vars.Access{vars.Overwrite((*vars.Var)(v))})
}

// bodyOf returns a Run that calls fn, or nil if fn is.
func bodyOf(fn func()) func(context.Context) error {
	if fn == nil {
		return nil
	}
	return func(context.Context) error {
		fn()
		return nil
	}
}

// origin is what a push takes from its caller, beside the op and the accesses.
type origin struct {
	ctx    context.Context // the one to store
	from   *frame
	site   *callsite.Site // in checked mode
	caller *waiter        // of a Do
}

// push is the way into the graph for one op. It returns the task, which may have ended and been reused by then.
func (e *Engine) push(ctx context.Context, spec *ops.Op, k kind, caller *waiter, access []vars.Access) (*task, dep.Handle) {
	if ctx == nil {
		ctx, spec.Invalid = context.Background(), errNilContext
	}
	by := origin{caller: caller}
	by.ctx, by.from = e.enter(ctx)
	if e.checked {
		by.site = callsite.Here()
		if e.detectsAnomalies && !k.isCleanup() {
			spec = e.withAnomalyCheck(*spec, k, by.site, access)
		}
	}
	if r := by.from.recorder; r != nil && caller == nil && r.keepPush(ctx, e, spec, k, by.site, access) {
		return nil, dep.Handle{}
	}
	e.disownForeign(access)
	if spec.Bytes > 0 {
		e.reserveBytes(&by, e.limits.countedBytes(spec))
	}

	e.lockWithRoom(&by, k)
	t, handle, ready := e.joinLocked(&by, spec, k, access)
	switch {
	case !ready:
		e.deps.Unlock()
	case t.goesToRing() && e.phase == open:
		e.queueAndUnlock(t, by.from)
	default:
		endHere := e.pusherEndsLocked(t)
		e.deps.Unlock()
		e.dispatchPushed(t, endHere)
	}
	return t, handle
}

// disownForeign takes variables over from engines that have closed. That needs their push locks, and so not this one.
func (e *Engine) disownForeign(access []vars.Access) {
	for _, a := range access {
		if v := dep.Access(a).Plain().Var(); v != nil {
			v.DisownIfForeign(&e.deps)
		}
	}
}

// joinLocked gives an op the next place in push order. If it is ready, the caller must send it on. If not, it belongs to
// its predecessors, and the caller must leave it alone. The op's bytes must have been reserved.
//
// pushFast mirrors it for an op with no options.
func (e *Engine) joinLocked(by *origin, spec *ops.Op, k kind, access []vars.Access) (_ *task, _ dep.Handle, ready bool) {
	t := e.takeTaskLocked()
	handle := e.deps.Start(t.index)
	t.seq, t.ctx, t.flags = handle.Seq, by.ctx, e.taskFlags
	t.ownOp.define(spec, k, by.site, e.poolByName)
	if e.phase != open && !k.isCleanup() && (e.phase == closed || !by.from.inside) {
		t.ownOp.markWrong(ErrClosed)
	}
	e.setAccessesLocked(t, access)

	if by.caller != nil {
		t.needExtra().caller = by.caller
	}
	if e.limits.bytes != nil {
		e.chargeLocked(t, spec)
	}
	if e.observers != nil {
		e.beginEventLocked(t, spec)
	}
	if e.logExtra != nil {
		e.giveLogsLocked(t)
	}
	if by.from.scope != nil {
		e.enterScopeLocked(t, by.from.scope, handle)
	}
	if t.ownOp.isSimple(t.flags) {
		t.flags |= taskSimple
	}
	e.watchdog.NotePush()
	return &t.task, handle, e.deps.Join(handle, t.ownOp.accesses())
}

func (e *Engine) enterScopeLocked(t *pushedTask, scope *scopes.Scope, handle dep.Handle) {
	t.scope.Store(scope)
	t.flags |= taskScoped
	scope.Enter(&e.deps, handle)
	e.deadlocks.NoteScopedPush()
}

// setAccessesLocked stores the accesses, each variable once. One that the op cannot have is left out, and refuses the push.
func (e *Engine) setAccessesLocked(t *pushedTask, access []vars.Access) {
	o := &t.ownOp
	list := o.roomForAccesses(len(access))
	for _, declared := range access {
		a := dep.Access(declared).Plain()
		v := a.Var()
		if v == nil || !e.deps.ClaimFor(v, t.seq) || v.FreedLocked() {
			o.markWrong(e.whyUnusable(v))
			continue
		}
		list = e.deps.Add(list, a)
		if o.kind == kindFree && !o.has(opWrong) {
			v.Free()
		} else if o.kind == kindClear && o.run == nil {
			v.NoteClearLocked(t.seq)
		}
	}
	o.setAccesses(list)
}

// whyUnusable explains a variable that is nil, could not be claimed, or is freed.
func (e *Engine) whyUnusable(v *dep.Var) error {
	switch {
	case v == nil:
		return errNilVariable
	case e.deps.Owns(v):
		return fmt.Errorf("%v: %w", v, ErrFreed)
	default:
		return fmt.Errorf("%v %w", v, errForeign)
	}
}

// pusherEndsLocked tells whether the pusher of a ready task should end it itself. After Close there is no worker, and
// during Close a stream of refused pushes must not keep the engine from draining.
func (e *Engine) pusherEndsLocked(t *task) bool {
	return t.op.kind != kindDo && (e.phase == closed || (e.phase == draining && t.op.has(opWrong)))
}
