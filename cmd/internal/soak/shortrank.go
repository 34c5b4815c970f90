package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective"
)

// runShortRank works until a rank is lost. It succeeds if it has been told so, and has closed. The lost rank that it hears
// of may be a survivor that has already left because of the victim.
func (o *options) runShortRank(ctx context.Context, r *reporter) error {
	breakdown, err := o.workUntilBreakdown(ctx, r)
	if err == nil && !errors.Is(breakdown, collective.ErrRankLost) {
		return fmt.Errorf("the job has broken, and the error is not ErrRankLost: %w", breakdown)
	}
	return err
}

func (o *options) workUntilBreakdown(ctx context.Context, r *reporter) (breakdown, err error) {
	world, breakdown := collective.Init(ctx, collective.Config{Strict: true})
	if breakdown != nil {
		return breakdown, nil
	}
	defer func() { err = errors.Join(err, world.CloseWithError(err)) }()
	r.report(event{Started: true})
	s, breakdown := openStack(ctx, world, stackConfig{seed: o.seed, dir: o.dir, reporter: r, fragile: true, hasFaults: true})
	if breakdown != nil {
		return breakdown, nil
	}
	for s.breakdown.Load() == nil {
		if err := s.runBatch(ctx); err != nil {
			return nil, err
		}
		r.flush()
	}
	return *s.breakdown.Load(), s.close(ctx)
}
