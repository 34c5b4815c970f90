package agree

import "context"

// Step is a number that the calls of a use must share, if they give one.
type Step struct {
	Number int
	Given  bool
}

type stepKey struct{}

// WithStep returns a context that carries the step of the calls that are made with it.
func WithStep(ctx context.Context, step Step) context.Context {
	return context.WithValue(ctx, stepKey{}, step)
}

// StepOf accepts a nil ctx, which the engine refuses.
func StepOf(ctx context.Context) (step Step) {
	if ctx != nil {
		step, _ = ctx.Value(stepKey{}).(Step)
	}
	return step
}
