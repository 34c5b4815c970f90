package recording

import "context"

// Recorder is a call of Record that has not returned. The engine gives it as the value of [Key].
type Recorder interface {
	// Keep adds push to the recording, for each replay to call. It returns false if Record has returned meanwhile.
	Keep(ctx context.Context, push func(ctx context.Context)) bool
	// Forbid fails the recording because of a call that cannot be replayed, and returns the error for that call.
	// It returns nil if Record has returned meanwhile.
	Forbid(call string) error
}

// Key is the context key of a [Recorder].
type Key struct{}

// Of returns the recorder of ctx, or nil. ctx may be nil.
func Of(ctx context.Context) Recorder {
	if ctx == nil {
		return nil
	}
	r, _ := ctx.Value(Key{}).(Recorder)
	return r
}

// Forbid is the first step of a call that blocks, such as "Session.Join". If ctx is recording, it fails Record and
// returns an error, and the call must return that without having done anything.
func Forbid(ctx context.Context, call string) error {
	if r := Of(ctx); r != nil {
		return r.Forbid(call)
	}
	return nil
}
