package ctxkey

import "context"

// InputErr finds the reason why an Always op would have been skipped.
type InputErr struct{}

// StopWaiting finds the context whose end stops a push from waiting for room in the engine, if that is not the push's own.
type StopWaiting struct{}

// RankOrder finds any value if an all-reduce must not use a back end's own reduction that may add in another order.
type RankOrder struct{}

// Excuse finds an [Excuser], which is asked about each failure of an op that was pushed with the context.
type Excuse struct{}

// Excuser tells whether a failure is to be kept from the engine's WaitAll and Close. It must not block.
type Excuser func(failure error) bool

// KeepFailures finds any value if a scope's Wait is only to wait, and to leave the failures for other waits to return.
type KeepFailures struct{}

// Uncancellable returns a context for ops that have to run even if ctx ends. Unlike with context.WithoutCancel, a push
// that waits for room in the engine still stops waiting when ctx ends. A nil ctx stays nil, for the engine to refuse.
func Uncancellable(ctx context.Context) context.Context {
	if ctx == nil || ctx.Done() == nil {
		return ctx
	}
	return context.WithValue(context.WithoutCancel(ctx), StopWaiting{}, ctx)
}

// OverLimit returns a context whose pushes do not wait for room in the engine, so that they can be made under a lock.
// It has them wait only until a context ends that has ended already.
func OverLimit(ctx context.Context) context.Context {
	return context.WithValue(ctx, StopWaiting{}, ended)
}

var ended = func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
}()
