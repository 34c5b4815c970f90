package engine

import (
	"context"
	"errors"
	"runtime"

	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/guard"
)

// flight is the state of an async op that has started. It is guarded by its record's mu.
//
// A done knows its op's sequence number, which no later op on the record has, so a late call finds a stranger there
// and leaves it alone.
type flight struct {
	seq       uint64 // zero when no op is in flight
	result    error
	input     *dep.Failure
	cancelled bool
	called    bool
	returned  bool
}

// launch calls Async. The op ends here if done has been called by the time that it returns, and otherwise in done.
func (w *worker) launch(ctx context.Context, r *record, o obstacle) (next *record) {
	seq, name, x := r.Seq(), r.name, &w.seat.outside
	r.mu.Lock()
	r.flight = flight{seq: seq, input: o.input, cancelled: o.cause != nil}
	r.mu.Unlock()

	done := func(err error) {
		if !x.complete(r, seq, err) {
			x.engine.log.Warn("done was called again, or after its op had ended", zap.String("op", name), zap.Error(err))
		}
	}
	if w.engine.checked {
		done = onDrop(done, func() { x.complete(r, seq, errDropped) })
	}

	w.inAsync.Store(true)
	_, crash := guard.Call(
		func() error {
			r.async(ctx, done)
			return nil
		},
		func(err error) { w.handOn(w.land(r, o, err)) })
	return w.land(r, o, crash)
}

// land handles the return of Async, or its crash.
func (w *worker) land(r *record, o obstacle, crash error) (next *record) {
	w.leaveAsync()
	if crash != nil {
		w.engine.logCrash(r.name, crash)
	}
	if r.has(flagObserved) {
		r.extra.event.markReturned()
	}
	r.mu.Lock()
	if !r.flight.called && crash == nil {
		r.flight.returned = true
		r.mu.Unlock()
		return nil
	}
	err := r.flight.result
	r.flight = flight{}
	r.mu.Unlock()

	if err == nil {
		err = crash
	} else if crash != nil {
		err = errors.Join(err, crash)
	}
	return w.end(r, w.engine.conclude(r, o, err))
}

// complete handles a call of done, and tells whether it counted.
func (x *runner) complete(r *record, seq uint64, err error) bool {
	r.mu.Lock()
	f := r.flight
	switch {
	case f.seq != seq || f.called:
		r.mu.Unlock()
		return false
	case !f.returned:
		r.flight.called, r.flight.result = true, err
		r.mu.Unlock()
		return true
	}
	r.flight = flight{}
	r.mu.Unlock()

	if err == nil && !f.cancelled && !r.has(flagOnComplete|flagObserved) {
		x.end(r, x.engine.conclude(r, obstacle{input: f.input}, nil))
	} else {
		x.completeLater(r, f.input, f.cancelled, err)
	}
	return true
}

// completeLater ends an op whose end runs users' code: listeners, or the methods of an error or a context. The caller
// of done may hold locks or be a C thread, so that code gets a goroutine of its own.
func (x *runner) completeLater(r *record, input *dep.Failure, cancelled bool, err error) {
	x.engine.crew.spawn(func() {
		o := obstacle{input: input}
		if cancelled {
			o.cause = context.Cause(r.ctx)
		}
		x.end(r, x.engine.conclude(r, o, err))
	})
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
