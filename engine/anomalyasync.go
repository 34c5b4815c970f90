package engine

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/guard"
)

// checkedAsync is one run of an async op that has a check for anomalies.
//
// The op may write until Async has returned and done has been called, so the check follows whichever comes last. It never
// runs on the caller of done. That may be a C thread, or a device's own goroutine, which a check of the device's data
// would wait for.
type checkedAsync struct {
	engine *Engine
	run    *checkedRun
	end    callback.Done // the engine's done

	mu       sync.Mutex
	result   error
	called   bool
	returned bool
	crashed  bool // Async has not returned, and never will
}

func (c *anomalyCheck) aroundAsync(e *Engine, body func(context.Context, callback.Done)) func(context.Context, callback.Done) {
	return func(ctx context.Context, done callback.Done) {
		a := &checkedAsync{engine: e, run: c.begin(ctx), end: done}
		returned := false
		defer func() { a.asyncEnded(returned) }()
		body(ctx, a.done)
		returned = true
	}
}

// asyncEnded handles the return of Async, or its crash. A crash ends the op at once, so nothing may be checked after it.
func (a *checkedAsync) asyncEnded(returned bool) {
	a.mu.Lock()
	a.returned, a.crashed = returned, !returned
	called, result := a.called, a.result
	a.mu.Unlock()
	switch {
	case !called:
	case returned:
		a.end(a.run.finish(result))
	default:
		a.end(result)
	}
}

// done is what the body is given.
func (a *checkedAsync) done(err error) {
	a.mu.Lock()
	again, returned, crashed := a.called, a.returned, a.crashed
	if !again {
		a.called, a.result = true, err
	}
	a.mu.Unlock()
	switch {
	case again:
		a.engine.log.Warn("done was called again, or after its op had ended", zap.String("op", a.run.op.Name), zap.Error(err))
	case crashed || (returned && err != nil):
		a.end(err)
	case returned:
		a.engine.goroutines.Go(a.finishApart)
	}
}

// finishApart ends an op that has succeeded, even if a check calls runtime.Goexit.
func (a *checkedAsync) finishApart() {
	_, err := guard.Call(func() error { return a.run.finish(nil) }, a.end)
	a.end(err)
}
