package engine

import (
	"context"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// doCall is a Do whose function is running.
type doCall struct {
	seq   uint64
	outer *doCall
}

// Do runs fn as an op named "do" on the caller's goroutine, once its turn has come, and returns its outcome: the
// *ops.Error of its own failure, or of the input that skipped it. It is the way to look at data while ops are pending.
//
// If ctx ends before its turn, Do returns, and the op fails in its turn like any whose context has ended.
func (e *Engine) Do(ctx context.Context, fn func(ctx context.Context) error, access ...vars.Access) error {
	if err := recording.Refuse(ctx, "Do"); err != nil {
		return err
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	op := ops.Op{Name: "do", Run: fn}
	if fn == nil {
		op.Invalid = errNoBody
	}
	from := e.frameOf(ctx)
	r, seq := e.push(ctx, &op, kindDo, w, access)

	e.serial.suspend(from, seq)
	defer e.serial.resume(from, seq)
	b := blockage{from: from, abort: e.abandoned, awaited: goal{do: dep.Handle{Node: &r.Node, Seq: seq}}}
	if err := e.block(ctx, w, &b); err != nil {
		if detailed := e.gaveUp(err, b.awaited); r.abandon(err) {
			return detailed
		}
	}
	return e.runDo(r, from)
}

// offerTurn gives the turn to the caller of Do, unless it has given up.
func (r *record) offerTurn() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.extra.caller
	if w != nil {
		r.extra.caller = nil
		w.wake <- struct{}{}
	}
	return w != nil
}

// abandon leaves a Do to the workers, unless its turn has come.
func (r *record) abandon(reason error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.extra.caller == nil {
		return false
	}
	r.extra.caller, r.extra.gaveUp = nil, reason
	return true
}

// concludeAbandoned fails a Do whose caller has left, and has been told why.
func (e *Engine) concludeAbandoned(r *record) outcome {
	o, run := e.judge(r)
	if run {
		o.cause = r.extra.gaveUp
	}
	if o.input != nil || r.has(flagWrong) {
		return e.conclude(r, o, nil)
	}
	f := e.fail(r, o.cause)
	f.Reported.Store(true)
	return outcome{Refused, f}
}

// runDo runs a Do whose turn has come. inDo looks for it on the stack.
func (e *Engine) runDo(r *record, from *frame) error {
	if e.serial != nil {
		defer e.serial.leave()
	}
	if r.has(flagObserved) {
		r.extra.event.begin(nil)
	}
	o, run := e.judge(r)
	var err error
	if run {
		ctx := e.newOpContext(r, from.worker, nil)
		ctx.async, ctx.do = from.async, &doCall{r.Seq(), from.do}
		err = e.outside.invoke(ctx, r, o)
	}
	result := e.conclude(r, o, err)
	if result.failure != nil {
		e.ledger.report(result.failure)
	}
	e.outside.end(r, result)
	return result.err()
}
