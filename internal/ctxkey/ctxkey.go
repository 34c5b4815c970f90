package ctxkey

import "context"

// InputErr finds the reason why an Always op would have been skipped.
type InputErr struct{}

// Caller finds the context that one made by [Uncancellable] came from.
type Caller struct{}

// Uncancellable returns a context for ops that have to run even if ctx ends. Unlike with context.WithoutCancel, a push
// that waits for room in the engine still stops waiting when ctx ends. A nil ctx stays nil, for the engine to refuse.
func Uncancellable(ctx context.Context) context.Context {
	if ctx == nil || ctx.Done() == nil {
		return ctx
	}
	return context.WithValue(context.WithoutCancel(ctx), Caller{}, ctx)
}
