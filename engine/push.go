package engine

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Push queues op after the earlier ops that it conflicts with. It does not keep access.
//
// It returns nothing: a wrong push is an op that fails unrun, so its error reaches the variables that it would have
// written. If ctx has ended when the op's turn comes, the op fails with the cause.
//
// Push blocks while MaxPending ops are pending, unless ctx is an op's own or has ended.
func (e *Engine) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	k := kindRun
	switch {
	case op.Invalid != nil:
	case op.Run == nil && op.Async == nil:
		op.Invalid = errNoBody
	case op.Run == nil:
		k = kindAsync
	case op.Async != nil:
		op.Invalid = errTwoBodies
	}
	e.push(ctx, &op, k, nil, access)
}

// Clear accepts the data of each variable as it is: in push order, it drops the error that the variable holds.
// It ignores cancellation, and works after Close.
func (e *Engine) Clear(ctx context.Context, v ...vars.Ref) {
	for _, ref := range v {
		e.push(ctx, &ops.Op{Name: "clear"}, kindClear, nil, []vars.Access{vars.Overwrite(vars.Of(ref))})
	}
}

// Free calls release, which may be nil, after all earlier uses of v, failed or not. Any later use of v is a wrong push
// that fails with [ErrFreed]. Free ignores cancellation, and works after Close. release must not push or wait.
func (e *Engine) Free(ctx context.Context, v vars.Ref, release func()) {
	if recording.Refuse(ctx, "Free") != nil {
		return
	}
	op := ops.Op{Name: "free"}
	if release != nil {
		op.Run = func(context.Context) error {
			release()
			return nil
		}
	}
	e.push(ctx, &op, kindFree, nil, []vars.Access{vars.Overwrite(vars.Of(v))})
}

// pushAssignment pushes a Clear that also runs write. It never waits for room.
func (e *Engine) pushAssignment(name string, v *dep.Var, write func()) {
	ctx := ctxkey.OverLimit(context.Background())
	op := ops.Op{Name: name, Run: func(context.Context) error {
		write()
		return nil
	}}
	e.push(ctx, &op, kindClear, nil, []vars.Access{vars.Overwrite((*vars.Var)(v))})
}

// push is the one way into the graph. caller is the waiter of a Do.
func (e *Engine) push(ctx context.Context, op *ops.Op, k kind, caller *waiter, access []vars.Access) (*record, uint64) {
	if ctx == nil {
		ctx, op.Invalid = context.Background(), errNilContext
	}
	if recording.Of(ctx) != nil && e.keep(ctx, *op, k, access) {
		return nil, 0
	}
	ctx, from := e.enter(ctx)
	var where *site
	if e.checked {
		where = callSite()
	}
	for _, a := range access {
		if v := dep.Access(a).Var(); v != nil && v.Foreign(&e.graph) {
			v.Disown()
		}
	}

	e.graph.Lock()
	if e.graph.Pushed() >= e.roomUntil && !from.inside {
		e.awaitRoom(ctx)
	}
	r := e.records.take(&e.depot)
	e.graph.Start(&r.Node)
	seq := r.Seq()
	r.name, r.run, r.ctx, r.kind, r.flags, r.pool = op.Name, op.Run, ctx, k, 0, 0
	if k != kindRun || op.OnComplete != nil || op.Priority != 0 || op.Pool != "" || op.Always || op.Invalid != nil {
		e.setOptions(r, op, caller)
	}
	late := e.phase != open && e.admitLate(r, from.inside)
	e.setAccesses(r, access)
	if from.scope != nil {
		from.scope.add(r)
	}
	if e.checked || e.labels || e.serial != nil || e.shuffle != nil || e.observers != nil {
		e.instrument(r, where)
	}
	if !e.watchdog.armed {
		e.watchdog.arm()
	}

	switch ready := e.graph.Join(&r.Node, r.accesses()); {
	case !ready:
		e.graph.Unlock()
	case !late && !r.has(flagPriority|flagGated):
		p := e.pools[r.pool]
		p.inject.Push(r)
		e.graph.Unlock()
		p.notify()
	default:
		e.graph.Unlock()
		e.route(r, late)
	}
	return r, seq
}

func (e *Engine) setOptions(r *record, op *ops.Op, caller *waiter) {
	if op.Invalid != nil {
		r.refuse(op.Invalid)
	}
	if op.Pool != "" {
		var known bool
		if r.pool, known = e.poolByName[op.Pool]; !known {
			r.refuse(fmt.Errorf("unknown pool %q", op.Pool))
		}
	}
	if op.Always {
		r.flags |= flagAlways
	}
	if op.Priority != 0 {
		r.priority = int64(op.Priority)
		r.flags |= flagPriority
	}
	if op.OnComplete != nil {
		r.onComplete = op.OnComplete
		r.flags |= flagOnComplete
	}
	if r.kind == kindAsync {
		r.async = op.Async
	}
	if caller != nil {
		r.more().caller = caller
		r.flags |= flagGated
	}
}

// admitLate handles a push after Close has been called. It tells whether the pusher should end the op itself if it is
// ready, so that a stream of refused pushes cannot keep the engine from draining.
func (e *Engine) admitLate(r *record, inside bool) bool {
	if r.kind != kindClear && r.kind != kindFree && (e.phase == closed || !inside) {
		r.refuse(ErrClosed)
	}
	return r.kind != kindDo && (e.phase == closed || (r.has(flagWrong) && e.serial == nil))
}

// setAccesses stores the accesses, each variable once. One that the op cannot have is left out, and refuses the push.
func (e *Engine) setAccesses(r *record, access []vars.Access) {
	list := r.inline[:0]
	if len(access) > inlineAccesses {
		if r.spill == nil || cap(*r.spill) < len(access) {
			spill := make([]dep.Access, 0, len(access))
			r.spill = &spill
		}
		list = (*r.spill)[:0]
		r.flags |= flagSpill
	}
	for _, a := range access {
		v := dep.Access(a).Var()
		if v == nil || !e.graph.Claim(v) || v.Freed() {
			r.refuse(e.whyUnusable(v))
			continue
		}
		list = e.graph.Add(list, dep.Access(a))
		if r.kind == kindFree && !r.has(flagWrong) {
			v.Free()
		} else if r.kind == kindClear && r.run == nil {
			v.NoteClearLocked(r.Seq())
		}
	}
	if r.has(flagSpill) {
		*r.spill = list
	} else {
		r.count = uint8(len(list))
	}
}

// whyUnusable explains a variable that is nil, could not be claimed, or is freed.
func (e *Engine) whyUnusable(v *dep.Var) error {
	switch {
	case v == nil:
		return errNilVariable
	case e.graph.Owns(v):
		return fmt.Errorf("%v: %w", v, ErrFreed)
	default:
		return fmt.Errorf("%v %w", v, errForeign)
	}
}

// instrument applies the debugging and tracing settings to a new record.
func (e *Engine) instrument(r *record, where *site) {
	r.site = where
	if e.observers != nil {
		e.beginEvent(r)
	}
	if e.labels {
		r.flags |= flagWrapped
	}
	if e.serial != nil {
		r.flags |= flagGated | flagWrapped
	}
	if e.shuffle != nil {
		r.priority = e.shuffle.priority(r.Seq())
		r.flags |= flagPriority
	}
}

// route sends on an op that was ready when it was pushed, and cannot take the plain queue.
func (e *Engine) route(r *record, late bool) {
	switch {
	case late:
		e.outside.execute(r)
	case e.shuffle != nil && r.kind != kindDo:
		e.shuffle.hold(r)
	default:
		e.dispatch(r)
	}
}

// dispatch sends a ready op on from any goroutine.
func (e *Engine) dispatch(r *record) {
	if e.serial == nil || !e.serial.hold(r) {
		e.enqueue(r)
	}
}

func (e *Engine) enqueue(r *record) {
	if r.kind == kindDo && r.offerTurn() {
		return
	}
	p := e.pools[r.pool]
	p.add(r)
	p.notify()
}
