package engine

import (
	"context"
	"errors"

	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
)

// obstacle is what stands against an op when its turn comes. At most one field is set.
type obstacle struct {
	input *dep.Failure
	cause error // a wrong push, Close, or the end of the op's context
}

func (o obstacle) exists() bool { return o.input != nil || o.cause != nil }

func (o obstacle) err() error {
	if o.input != nil {
		return o.input.Err
	}
	return o.cause
}

// judge looks at a task whose turn has come, and tells whether its body is to run. runSimpleTasks mirrors its tests.
func (e *Engine) judge(t *task) (o obstacle, run bool) {
	switch {
	case t.op.has(opWrong):
		return obstacle{cause: t.op.rare.wrong}, false
	case t.op.kind.isCleanup():
		return obstacle{}, t.op.run != nil
	case e.aborted.Load():
		return obstacle{cause: ErrClosed}, false
	}
	if e.deps.HasFailures() {
		if f := t.op.failedInput(); f != nil {
			return obstacle{input: f}, t.op.has(opAlways)
		}
	}
	if ctx := t.context(); ctx.Err() != nil {
		return obstacle{cause: context.Cause(ctx)}, t.op.has(opAlways)
	}
	return obstacle{}, true
}

func (e *Engine) hasFailedInput(t *task) bool {
	return e.deps.HasFailures() && t.op.failedInput() != nil
}

// failedInput returns the failure that skips the op, or nil. It is for a task that has its turn and has not ended.
func (o *op) failedInput() (earliest *dep.Failure) {
	for _, a := range o.accesses() {
		if a.Mode().IgnoresFailure() {
			continue
		}
		if f := a.Var().Failure(); f != nil && (earliest == nil || f.Compare(earliest) < 0) {
			earliest = f
		}
	}
	return earliest
}

// outcome is how an op ended, and the failure that its variables take.
type outcome struct {
	Outcome
	failure *dep.Failure
}

func (o outcome) err() error {
	if o.failure == nil {
		return nil
	}
	return o.failure.Err
}

// conclude gives the outcome of a task that met o, and whose body, if it ran, ended with err.
func (e *Engine) conclude(t *task, o obstacle, err error) outcome {
	if refusal, ok := err.(dep.Refusal); ok { //nolint:errorlint // only a body's own Refusal counts, which is not wrapped
		return outcome{Refused, e.noteFailure(t, o, refusal.Cause)}
	}
	switch {
	case err != nil && !identical(err, o.err()):
		return outcome{Failed, e.noteFailure(t, o, err)}
	case o.input != nil:
		return outcome{Skipped, o.input}
	case o.cause != nil:
		return outcome{Refused, e.noteFailure(t, o, o.cause)}
	default:
		return outcome{}
	}
}

// noteFailure enters a task's own failure in the ledger, unless it is excused, as those of a broken elastic view are.
// Its cause may hold the error of the input that the task met.
func (e *Engine) noteFailure(t *task, o obstacle, cause error) *dep.Failure {
	f := e.newFailure(t, cause)
	if o.input != nil && errors.Is(cause, o.input.Err) {
		f.Wraps = o.input
	}
	if excuses, ok := t.context().Value(ctxkey.Excuse{}).(ctxkey.Excuser); ok && excuses(f.Err) {
		e.ledger.Report(f) // and with it the failures that it wraps
		return f
	}
	e.ledger.Add(f)
	return f
}

func (e *Engine) newFailure(t *task, cause error) *dep.Failure {
	return e.deps.NewFailure(t.seq(), &ops.Error{Op: t.op.name, Err: cause, Site: t.op.site().String()})
}
