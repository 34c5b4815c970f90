package engine

import (
	"context"
	"errors"
	"runtime"

	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/guard"
)

// asyncCall is the state of an async op that has started. It is guarded by taskSync.mu.
//
// The op ends when Async has returned and done has been called, on the goroutine of whichever comes last. A done knows
// its task's sequence number, which no later task in the same memory has, so a late call finds a stranger there and
// leaves it alone.
type asyncCall struct {
	// seq is zero when no call is under way. A logged op that has no appender to itself, such as a Do, sets it too, so that
	// one test finds all ops that have started and whose turn a log may have lost.
	seq      uint64
	result   error
	skipped  bool // it is an Always op whose input had failed
	refused  bool // it is an Always op whose context had ended
	called   bool
	returned bool
}

// launch calls Async.
func (w *worker) launch(ctx context.Context, t *task, o obstacle) (next *task) {
	seq, name, x, s := t.seq(), t.op.name, &w.slot.outside, t.sync()
	s.mu.Lock()
	s.async = asyncCall{seq: seq, skipped: o.input != nil, refused: o.cause != nil}
	s.mu.Unlock()

	done := func(err error) {
		if !x.complete(t, seq, err) {
			x.engine.log.Warn("done was called again, or after its op had ended", zap.String("op", name), zap.Error(err))
		}
	}
	if w.engine.checked {
		done = onDrop(done, func() { x.complete(t, seq, errDropped) })
	}

	w.inAsync.Store(true)
	_, crash := guard.Call(
		func() error {
			t.op.async(ctx, done)
			return nil
		},
		func(err error) { w.handOn(w.asyncReturned(t, o, err)) })
	return w.asyncReturned(t, o, crash)
}

// asyncReturned handles the return of Async, or its crash.
func (w *worker) asyncReturned(t *task, o obstacle, crash error) (next *task) {
	w.leaveAsync()
	if crash != nil {
		w.engine.logCrash(t.op.name, crash)
	}
	if t.has(taskObserved) {
		t.extra().event.markReturned()
	}
	s := t.sync()
	s.mu.Lock()
	if !s.async.called && crash == nil {
		s.async.returned = true
		logExtra, seq := t.logExtra(), s.async.seq
		s.mu.Unlock()
		if logExtra != nil {
			w.logReturn(logExtra.logs, seq)
		}
		return nil
	}
	err := s.async.result
	s.async = asyncCall{}
	s.mu.Unlock()

	if err == nil {
		err = crash
	} else if crash != nil {
		err = errors.Join(err, crash)
	}
	return w.end(t, w.engine.conclude(t, o, err))
}

// complete handles a call of done, and tells whether it counted.
func (x *runner) complete(t *task, seq uint64, err error) bool {
	s := t.sync()
	s.mu.Lock()
	call := s.async
	switch {
	case call.seq != seq || call.called:
		s.mu.Unlock()
		return false
	case !call.returned:
		s.async.called, s.async.result = true, err
		s.mu.Unlock()
		return true
	}
	s.async = asyncCall{}
	s.mu.Unlock()
	x.endAfterDone(t, call, err)
	return true
}

// endAfterDone ends a task whose Async had returned by the time that done was called.
func (x *runner) endAfterDone(t *task, call asyncCall, err error) {
	if err == nil && !call.refused && !t.hasListeners(outcome{}) {
		x.endAsync(t, call, nil)
	} else {
		x.endAsyncLater(t, call, err)
	}
}

// endAsyncLater ends a task whose end runs users' code: listeners, or the methods of an error or a context. The caller
// of done may hold locks or be a C thread, so that code gets a goroutine of its own.
func (x *runner) endAsyncLater(t *task, call asyncCall, err error) {
	x.engine.goroutines.Go(func() { x.endAsync(t, call, err) })
}

func (x *runner) endAsync(t *task, call asyncCall, err error) {
	var o obstacle
	if call.skipped {
		o.input = t.op.failedInput()
	} else if call.refused {
		o.cause = context.Cause(t.context())
	}
	x.end(t, x.engine.conclude(t, o, err))
}

// onDrop wraps done so that dropped is called once the garbage collector finds the wrapper unreachable and uncalled.
func onDrop(done callback.Done, dropped func()) callback.Done {
	token := &struct {
		done    callback.Done
		cleanup runtime.Cleanup
	}{done: done}
	token.cleanup = runtime.AddCleanup(token, func(dropped func()) { dropped() }, dropped)
	return func(err error) {
		token.cleanup.Stop()
		token.done(err)
		runtime.KeepAlive(token)
	}
}
