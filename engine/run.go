package engine

import (
	"context"
	"runtime/pprof"
	"sync"

	"go.uber.org/zap"

	"github.com/varflow/varflow/internal/guard"
)

// runner runs and ends ops. Each worker has its own. One with no worker is shared by other goroutines: callers of done
// and Do, pushers after Close, and sweepers.
//
// Methods that end an op return a successor that it made ready, for a worker to run next. They return nil to others.
type runner struct {
	engine *Engine
	worker *worker
	tally  *tally
	mu     sync.Mutex // guards free, if there is no worker
	free   *batch
}

// execute takes an op whose turn has come as far as it goes on this goroutine.
func (x *runner) execute(r *record) (next *record) {
	if r.has(flagWrapped) {
		return x.executeWrapped(r)
	}
	return x.perform(r)
}

func (x *runner) executeWrapped(r *record) (next *record) {
	e := x.engine
	if e.serial != nil {
		defer e.serial.leave()
	}
	if r.has(flagObserved) {
		r.extra.event.begin(x.worker)
	}
	if e.labels && x.worker != nil {
		pprof.SetGoroutineLabels(pprof.WithLabels(r.ctx, pprof.Labels("op", r.name)))
		defer pprof.SetGoroutineLabels(context.Background())
	}
	return x.perform(r)
}

func (x *runner) perform(r *record) (next *record) {
	e, w := x.engine, x.worker
	if r.kind == kindDo {
		return x.end(r, e.concludeAbandoned(r))
	}
	r.PrefetchSuccessors()
	o, run := e.judge(r)
	if !run {
		return x.end(r, e.conclude(r, o, nil))
	}
	if r.kind == kindFree || r.kind == kindClear {
		return x.call(r.ctx, r, o)
	}
	if w == nil { // only a closed engine's queues are emptied by others than its workers
		return x.end(r, e.conclude(r, obstacle{cause: ErrClosed}, nil))
	}
	if w.replaced {
		refuse := func(err error) *record { return x.end(r, e.conclude(r, obstacle{cause: err}, nil)) }
		if err := w.init(func(err error) { x.handOn(refuse(err)) }); err != nil {
			return refuse(err)
		}
	}

	var ctx *framed
	if err := o.err(); err != nil {
		ctx = e.newOpContext(r, w, err)
	} else {
		ctx = w.contexts.get(r, w)
	}
	w.current = r.Seq()
	if r.kind == kindAsync {
		return w.launch(ctx, r, o)
	}
	return x.call(ctx, r, o)
}

// call runs a synchronous body and ends its op.
func (x *runner) call(ctx context.Context, r *record, o obstacle) (next *record) {
	err := x.invoke(ctx, r, o)
	if err == nil && o.input == nil && o.cause == nil {
		return x.end(r, outcome{})
	}
	return x.end(r, x.engine.conclude(r, o, err))
}

// invoke runs a synchronous body. If that calls runtime.Goexit, invoke ends the op on the way out.
func (x *runner) invoke(ctx context.Context, r *record, o obstacle) error {
	e := x.engine
	panicked, err := guard.Call(
		func() error { return r.run(ctx) },
		func(err error) {
			e.logCrash(r.name, err)
			x.handOn(x.end(r, e.conclude(r, o, err)))
		})
	if panicked {
		e.logCrash(r.name, err)
	}
	return err
}

// handOn queues a successor that this goroutine will not run.
func (x *runner) handOn(next *record) {
	if next != nil {
		x.engine.dispatch(next)
	}
}

func (e *Engine) logCrash(op string, err error) {
	e.log.Error("op crashed", zap.String("op", op), zap.Error(err))
}

// callLogged calls users' code that belongs to no op, so that only the log can tell of its crash.
func (e *Engine) callLogged(message string, fn func()) {
	log := func(err error) { e.log.Error(message, zap.Error(err)) }
	_, err := guard.Call(func() error {
		fn()
		return nil
	}, log)
	if err != nil {
		log(err)
	}
}
