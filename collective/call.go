package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/progress"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/sched/recording"
)

// do runs one collective, for the method with this name.
func (g *Group) do(ctx context.Context, method string, s summary, call func() error) (err error) {
	if err := recording.Forbid(ctx, method); err != nil {
		return err
	}
	idle := usage(g.users.Load())
	if !idle.isIdle() || !g.users.CompareAndSwap(int64(idle), int64(idle.enter(s))) {
		return errOverlap
	}
	log := g.flight.calls
	log.begin()
	err = errInterrupted
	defer func() {
		log.end(idle.collectives(), s, err)
		g.users.Store(int64(idle.afterCollective()))
		if err != nil {
			g.recordFailedCall(err)
		}
	}()
	if err := g.usable(ctx); err != nil {
		return err
	}
	if rankreport.MayHaveReport() {
		g.withdrawReport()
	}
	g.progress = progress.Of(ctx)
	err = g.guarded(call)
	g.progress.Advance()
	if err == nil {
		return nil
	}
	if refused, ok := err.(refusal); ok { //nolint:errorlint // it is never wrapped
		rankreport.TellError(g, refused.error)
		return refused.error
	}
	err = g.fail(ctx, err)
	if backend.BlameOf(err).Lost && g.broken.CompareAndSwap(nil, new(err)) {
		// Ranks that wait for this one, and not for the lost one itself, must hear too. An abort would also fail the
		// previous call on ranks that have yet to return from it.
		_ = g.closeBackend(err)
	}
	return err
}

// refusal is the failure of a call that all ranks have given up together, which leaves the group usable.
type refusal struct{ error }

func (g *Group) usable(ctx context.Context) error {
	if err := g.broken.Load(); err != nil {
		return *err
	}
	if ctx.Err() != nil {
		return g.fail(ctx, context.Cause(ctx))
	}
	return nil
}

// fail handles an error of the back end, and returns the one for the caller.
func (g *Group) fail(ctx context.Context, err error) error {
	blame := backend.BlameOf(err)
	g.reportLoss(blame)
	switch {
	case g.broken.Load() != nil:
	case blame.Aborted:
		g.broken.CompareAndSwap(nil, &err)
	case ctx.Err() != nil:
		cause := context.Cause(ctx)
		if !errors.Is(cause, ctx.Err()) {
			cause = fmt.Errorf("%w: %w", ctx.Err(), cause)
		}
		g.Abort(cause)
	case blame.Lost:
		return err
	default:
		g.Abort(err)
	}
	return *g.broken.Load()
}
