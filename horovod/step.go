package horovod

import (
	"context"

	"github.com/varflow/varflow/internal/agree"
)

// WithStep returns a context whose calls say which step of the program they belong to. Uses that meet with different
// numbers fail on all their ranks with collective.ErrMismatch, which says which rank was at which step. So a rank that has
// skipped a call is found at once, and does not add its next step to the others' present one.
//
// A rank that gives no number is not compared. The number of a recorded call is that of each replay's context.
func WithStep(ctx context.Context, step int) context.Context {
	return agree.WithStep(ctx, agree.Step{Number: step, Given: true})
}

func withoutStep(ctx context.Context) context.Context {
	if !agree.StepOf(ctx).Given {
		return ctx
	}
	return agree.WithStep(ctx, agree.Step{})
}
