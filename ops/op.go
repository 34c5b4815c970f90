package ops

import (
	"context"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/vars"
)

// Op is a unit of work. It is a plain value, and may be pushed any number of times.
//
// An op fails by returning an error, passing one to done, panicking, or calling runtime.Goexit.
type Op struct {
	// Name appears in errors, stall reports and traces.
	Name string

	// Run does the work on a worker. Set exactly one of Run and Async.
	Run func(ctx context.Context) error

	// Async starts the work. It frees its worker when it returns, and holds its variables until it has returned and
	// done has been called. A panic ends the op at once, so hand the work off last.
	//
	// done may be called from any goroutine or C thread. It never blocks. A second call is logged and ignored.
	Async func(ctx context.Context, done callback.Done)

	// OnComplete, if set, is told the outcome exactly once, whether the op ran, was skipped or was refused. It runs
	// before the op's variables are released, and must not push or wait.
	OnComplete callback.Done

	// Priority orders the ready ops of a pool: higher runs first.
	Priority int

	// Pool names the workers that run the op. "" is the default pool.
	Pool string

	// Bytes is the memory that the op takes for what it writes. It counts against the engine's MaxPendingBytes while
	// the op is pending. A pending Free counts as the largest op that has written its variable.
	Bytes int64

	// Always makes the op run even if an input failed or its context is done, like a deferred call. See [InputErr].
	Always bool

	// Invalid, if set, makes the push a wrong one: the op fails with this error, unrun, and needs no body. A function
	// that pushes on its caller's behalf reports bad arguments so, such as shapes that do not fit.
	Invalid error
}

// Pusher accepts ops. *engine.Engine is one.
type Pusher interface {
	Push(ctx context.Context, op Op, access ...vars.Access)
}

// InputErr tells an Always op why it would have been skipped: the *[Error] of a failed input, or the cause of its
// context. It returns nil if nothing was wrong, and in any other op.
//
// If the op then returns nil or this very error, the error is handed on as if the op had been skipped.
func InputErr(ctx context.Context) error {
	err, _ := ctx.Value(ctxkey.InputErr{}).(error)
	return err
}
