package engine

import (
	"context"
	"errors"

	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// A Do is a task that its caller runs. When it is ready, enqueue calls offerTurn, and a caller that gives up calls abandon.
// Whichever of the two comes first, under the task's mutex, decides who owns the task: the caller, who then runs it, or a
// worker, which ends it unrun.

// Do runs fn as an op named "do" on the caller's goroutine, once its turn has come, and returns its outcome: the
// *ops.Error of its own failure, or of the input that skipped it. It is the way to look at data while ops are pending.
//
// If ctx ends before its turn, Do returns, and the op fails in its turn like any whose context has ended.
func (e *Engine) Do(ctx context.Context, fn func(ctx context.Context) error, access ...vars.Access) error {
	from, err := e.beginWait(ctx, "Do")
	if err != nil {
		return err
	}
	spec := ops.Op{Name: "do", Run: fn}
	if fn == nil {
		spec.Invalid = errNoBody
	}
	if ctx == nil {
		ctx, spec.Invalid = context.Background(), errNilContext
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	t, handle := e.push(ctx, &spec, kindDo, w, access)
	w.from, w.goal.Turn = from, handle

	defer e.resume(e.suspend(from, handle.Seq))
	if err := e.block(ctx, w); err != nil {
		described := e.gaveUp(err, w.goal)
		if !t.abandon(err) {
			return described
		}
		// The turn has come because another wait of the cycle has returned first. This one fails all the same, or which
		// waits fail would depend on timing.
		if errors.Is(err, ErrDeadlock) {
			e.outside.execute(t)
			return described
		}
	}
	return e.runDo(t, from)
}

// offerTurn gives the turn to the caller of Do, unless it has given up.
func (t *task) offerTurn() bool {
	s, do := t.sync(), t.extra()
	s.mu.Lock()
	defer s.mu.Unlock()
	caller := do.caller
	if caller == nil {
		return false
	}
	do.caller = nil
	caller.Wake()
	return true
}

// abandon leaves a Do to the workers, unless the caller has been given its turn already.
func (t *task) abandon(reason error) (hasTurn bool) {
	s, do := t.sync(), t.extra()
	s.mu.Lock()
	defer s.mu.Unlock()
	hasTurn = do.caller == nil
	do.caller, do.gaveUp = nil, reason
	return hasTurn
}

// concludeAbandoned fails a Do whose caller has left, and has been told why.
func (e *Engine) concludeAbandoned(t *task) outcome {
	o, run := e.judge(t)
	if run {
		o.cause = t.extra().gaveUp
	}
	if o.input != nil || t.op.has(opWrong) {
		return e.conclude(t, o, nil)
	}
	f := e.newFailure(t, o.cause)
	f.Reported.Store(true)
	return outcome{Refused, f}
}

// runDo runs a Do whose turn has come.
func (e *Engine) runDo(t *task, from *frame) error {
	defer e.schedule.Returned()
	if t.has(taskObserved) {
		t.extra().event.begin(nil)
	}
	if t.has(taskLogged) {
		e.outside.logTurn(t)
	}
	o, run := e.judge(t)
	var err error
	if run {
		err = e.invokeDo(t, from)
	}
	result := e.conclude(t, o, err)
	if result.failure != nil {
		e.ledger.Report(result.failure)
	}
	e.outside.end(t, result)
	return result.err()
}

// invokeDo calls the function, and first records where it runs, for the deadlock detector.
func (e *Engine) invokeDo(t *task, from *frame) error {
	s, id := t.sync(), goroutine.Current()
	s.mu.Lock()
	t.extra().goroutine = id
	s.mu.Unlock()
	e.opGoroutines.dos.Add(1)
	defer e.opGoroutines.dos.Add(-1)

	ctx := e.newOpContext(t, from.worker, nil)
	ctx.async = from.async
	return e.outside.invoke(ctx, t, obstacle{})
}
