package engine

import (
	"context"
	"errors"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/ops"
)

// obstacle is what stands against an op when its turn comes. At most one field is set.
type obstacle struct {
	input *dep.Failure
	cause error // a wrong push, Close, or the end of the op's context
}

func (o obstacle) err() error {
	if o.input != nil {
		return o.input.Err
	}
	return o.cause
}

// judge looks at an op whose turn has come, and tells whether its body is to run.
func (e *Engine) judge(r *record) (o obstacle, run bool) {
	switch {
	case r.has(flagWrong):
		return obstacle{cause: r.extra.wrong}, false
	case r.kind == kindClear || r.kind == kindFree:
		return obstacle{}, r.run != nil
	case e.aborted.Load():
		return obstacle{cause: ErrClosed}, false
	}
	for _, a := range r.accesses() {
		if a.Mode().IgnoresFailure() {
			continue
		}
		if f := a.Var().Failure(); f != nil && (o.input == nil || f.Compare(o.input) < 0) {
			o.input = f
		}
	}
	if o.input == nil {
		if r.ctx.Err() == nil {
			return obstacle{}, true
		}
		o.cause = context.Cause(r.ctx)
	}
	return o, r.has(flagAlways)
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

// conclude gives the outcome of an op that met o, and whose body, if it ran, ended with err.
func (e *Engine) conclude(r *record, o obstacle, err error) outcome {
	if refusal, ok := err.(dep.Refusal); ok { //nolint:errorlint // only a body's own Refusal counts, which is not wrapped
		o, err = obstacle{cause: refusal.Cause}, nil
	}
	switch {
	case err != nil && !identical(err, o.err()):
		f := e.fail(r, err)
		if o.input != nil && errors.Is(err, o.input.Err) {
			f.Wraps = o.input
		}
		e.ledger.add(f)
		return outcome{Failed, f}
	case o.input != nil:
		return outcome{Skipped, o.input}
	case o.cause != nil:
		f := e.fail(r, o.cause)
		e.ledger.add(f)
		return outcome{Refused, f}
	default:
		return outcome{}
	}
}

func (e *Engine) fail(r *record, cause error) *dep.Failure {
	return e.graph.NewFailure(&r.Node, &ops.Error{Op: r.name, Err: cause, Site: r.site.String()})
}
