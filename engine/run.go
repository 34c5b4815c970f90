package engine

import (
	"context"
	"runtime/pprof"
	"sync"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/internal/freelist"
	"github.com/varflow/varflow/internal/base/guard"
)

// runner runs and ends tasks. Each worker has its own. One with no worker is shared by other goroutines: callers of done
// and Do, pushers, and sweepers.
//
// Methods that end a task return a successor that it made ready, for a worker to run next. They return nil to others.
type runner struct {
	engine *Engine
	worker *worker
	tally  *tally
	mu     sync.Mutex // guards free, if there is no worker
	free   freelist.Local[pushedTask]
}

func (x *runner) inPoolOf(t *task) bool { return x.worker != nil && x.worker.pool.index == t.op.pool }

// execute takes a task whose turn has come as far as it goes on this goroutine.
func (x *runner) execute(t *task) (next *task) {
	if !t.has(taskScheduled | taskLabelled | taskObserved) {
		if t.has(taskLogged) {
			x.logTurn(t)
		}
		return x.perform(t)
	}
	defer x.engine.schedule.Returned()
	return x.executeObserved(t)
}

// executeObserved tells observers and the profiler that t begins, and performs it.
func (x *runner) executeObserved(t *task) (next *task) {
	if t.has(taskObserved) {
		t.extra().event.begin(x.worker)
	}
	if t.has(taskLogged) {
		x.logTurn(t)
	}
	if t.has(taskLabelled) && x.worker != nil {
		pprof.SetGoroutineLabels(pprof.WithLabels(t.context(), pprof.Labels("op", t.op.name)))
		defer pprof.SetGoroutineLabels(context.Background())
	}
	return x.perform(t)
}

// perform judges t, and then runs it or ends it unrun.
func (x *runner) perform(t *task) (next *task) {
	e, w, k := x.engine, x.worker, t.op.kind
	if k == kindDo {
		return x.end(t, e.concludeAbandoned(t))
	}
	if t.replay == nil {
		t.PrefetchSuccessors()
	}
	o, run := e.judge(t)
	switch {
	case !run:
		return x.end(t, e.conclude(t, o, nil))
	case w == nil && !k.isCleanup(): // only a closed engine's queues are emptied by others than its workers
		return x.endUnrun(t, ErrClosed)
	case w != nil && w.needsInit && k != kindClear:
		if err := w.init(func(err error) { x.handOn(x.endUnrun(t, err)) }); err != nil {
			return x.endUnrun(t, err)
		}
	}
	if k.isCleanup() {
		return x.call(t.context(), t, o)
	}

	var ctx *framed
	if o.exists() {
		ctx = e.newOpContext(t, w, o.err())
	} else {
		ctx = w.contexts.get(t, w)
	}
	if k == kindAsync {
		return w.launch(ctx, t, o)
	}
	return x.call(ctx, t, o)
}

func (x *runner) endUnrun(t *task, cause error) (next *task) {
	return x.end(t, x.engine.conclude(t, obstacle{cause: cause}, nil))
}

// call runs a synchronous body and ends its task.
func (x *runner) call(ctx context.Context, t *task, o obstacle) (next *task) {
	err := x.invoke(ctx, t, o)
	if err == nil && !o.exists() {
		return x.end(t, outcome{})
	}
	return x.end(t, x.engine.conclude(t, o, err))
}

// invoke runs a synchronous body. If that calls runtime.Goexit, invoke ends the task on the way out.
func (x *runner) invoke(ctx context.Context, t *task, o obstacle) error {
	e := x.engine
	panicked, err := guard.Call(
		func() error { return t.op.run(ctx) },
		func(err error) {
			e.logCrash(t.op.name, err)
			x.handOn(x.end(t, e.conclude(t, o, err)))
		})
	if panicked {
		e.logCrash(t.op.name, err)
	}
	return err
}

// handOn queues a successor that this goroutine will not run.
func (x *runner) handOn(next *task) {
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
