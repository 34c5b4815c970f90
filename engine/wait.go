package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/vars"
)

// Wait blocks until the writes to v pushed so far have ended, and returns the errors that the variables then hold,
// joined in push order. It clears none of them.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up.
func (e *Engine) Wait(ctx context.Context, v ...vars.Ref) error {
	from, err := e.beginWait(ctx, "Wait")
	if err != nil {
		return err
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	w.from = from
	for _, ref := range v {
		v := (*dep.Var)(vars.Of(ref))
		if v != nil {
			v.DisownIfForeign(&e.deps)
		}
		w.watches = append(w.watches, watch{v: v, waiter: w})
	}
	if last := e.attach(w); last != 0 {
		body := e.suspend(from, last)
		err := e.block(ctx, w)
		e.resume(body)
		if err != nil && (w.detach() || errors.Is(err, ErrDeadlock)) {
			return e.gaveUp(err, w.goal)
		}
	}
	return e.errorsOf(w.watches)
}

// beginWait is the first step of every call that blocks. It returns the caller's frame, or an error if ctx is recording.
func (e *Engine) beginWait(ctx context.Context, call string) (*frame, error) {
	if ctx == nil {
		return &outermost, nil // The call fails only if it has to block.
	}
	from := e.frameOf(ctx)
	if from.recorder != nil {
		return from, from.recorder.Forbid(call)
	}
	return from, nil
}

// errorsOf joins the errors that watches found, and marks them as reported.
func (e *Engine) errorsOf(watches []watch) error {
	var errs []error
	var failures []*dep.Failure
	for i := range watches {
		if found := &watches[i]; found.wrong != nil {
			errs = append(errs, fmt.Errorf("wait: %w", found.wrong))
		} else if found.failure != nil {
			failures = append(failures, found.failure)
		}
	}
	if errs == nil && failures == nil {
		return nil
	}
	slices.SortFunc(failures, (*dep.Failure).Compare)
	for _, f := range slices.Compact(failures) {
		e.ledger.Report(f)
		errs = append(errs, f.Err)
	}
	return join(errs)
}
