package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/recording"
)

// Run joins the job, and calls train once for each view of it, until train has returned nil on all ranks of one. So train
// may run again with no steps left. It is called on Run's goroutine, when State is that of the view's [View.Step].
//
// train's context is a scope, and ends when the view has. Run waits for its ops before the next view, and those that fail
// from then on never reach the engine's WaitAll. They may leave errors in train's own variables, so train overwrites or
// clears those before it reads them. An error that train returns then is only logged. Any other ends this rank's Run, which
// returns it, and the other ranks go on.
//
// When ctx ends, the rank leaves at the end of a step, and Run returns the cause. train's context does not end with it.
// A process that comes too late gets [ErrFinished], or [ErrJobFailed] with the cause.
func Run(ctx context.Context, e *engine.Engine, cfg Config, train func(ctx context.Context, v *View) error) error {
	if err := recording.Forbid(ctx, "elastic.Run"); err != nil {
		return err
	}
	if ctx == nil || e == nil || train == nil {
		return errors.New("elastic: Run needs a context, an engine and a function")
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	p, err := newProcess(ctx, e, cfg)
	if err != nil {
		return fmt.Errorf("elastic: %w", err)
	}
	if p.checkpoints != nil {
		defer p.checkpoints.close()
	}
	p.wantsToLeave, p.beginLeaving = context.WithCancel(ctx)
	defer p.beginLeaving()
	defer p.publishStatus()()
	defer p.enforceLeaveTimeout()()
	if p.cfg.Rendezvous == "" {
		return p.runOneView(ctx, train)
	}
	return p.runAtRendezvous(ctx, train)
}

func newProcess(ctx context.Context, e *engine.Engine, cfg Config) (p *process, err error) {
	p = &process{ctx: context.WithoutCancel(ctx), engine: e, log: cmp.Or(cfg.Session.Logger, e.Logger())}
	if p.cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	if p.state, err = newState(cfg.State); err != nil {
		return nil, err
	}
	if p.initialHash, err = p.state.hash(ctx, e); err != nil {
		return nil, fmt.Errorf("State: %w", err) //nolint:staticcheck // It is the name of a field.
	}
	if p.cfg.CheckpointDir != "" {
		p.checkpoints, err = openCheckpoints(p)
	}
	return p, err
}

// withSaveError returns err itself if the save has worked. Otherwise it keeps only its text, so that a program that takes its
// context's cause for a good end does not overlook the loss.
func withSaveError(err, saveErr error) error {
	switch {
	case saveErr == nil:
		return err
	case err == nil:
		return fmt.Errorf("elastic: %w", saveErr)
	}
	return fmt.Errorf("elastic: %w; Run was ending because of this: %v", saveErr, err) //nolint:errorlint // as above
}
