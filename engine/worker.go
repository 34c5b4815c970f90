package engine

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/idle"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/guard"
)

// worker is a goroutine that runs a pool's tasks. Only it touches its fields, unless they are atomic or marked.
type worker struct {
	_ cpu.Pad
	runner
	pool      *pool
	slot      *workerSlot
	isStandIn bool // it has no queue of its own, and leaves when it is not needed
	wakeUp    idle.Worker

	contexts  contextCache
	current   *task // the task that it is executing, whenever users' code runs on it
	picks     uint32
	lastStop  lastStop
	victim    int  // the slot to steal from first
	woke      bool // its last task has woken a waiter
	inBody    bool // of a task in a streak
	needsInit bool // its goroutine is new

	foundFew   atomic.Bool // see takePushed
	foundFewAt time.Duration

	inAsync atomic.Bool
	waits   waitCounts // under slot.mu
	_       cpu.Pad
}

func newWorker(s *workerSlot, isStandIn bool) *worker {
	w := &worker{pool: s.pool, slot: s, isStandIn: isStandIn, wakeUp: idle.NewWorker(), victim: s.index}
	w.engine, w.worker, w.tally = s.pool.engine, w, s.outside.tally
	return w
}

// start runs the worker, and reports the outcome of its Init. After an error it has exited.
func (w *worker) start() <-chan error {
	started := make(chan error, 1)
	w.engine.goroutines.Go(func() {
		w.lockThread()
		err := w.init(func(err error) { started <- err })
		started <- err
		if err == nil {
			w.work()
		}
	})
	return started
}

// lockThread never unlocks, so that no other goroutine inherits what Init did to the thread.
func (w *worker) lockThread() {
	if w.pool.LockThread {
		runtime.LockOSThread()
	}
}

// init runs the pool's Init. If that calls runtime.Goexit, the error goes to exiting.
func (w *worker) init(exiting func(error)) error {
	if w.pool.Init != nil {
		describe := func(err error) error {
			return fmt.Errorf("starting worker %d of %s: %w", w.slot.index, describePool(w.pool.name), err)
		}
		_, err := guard.Call(
			func() error { return w.pool.Init(w.slot.index) },
			func(err error) { exiting(describe(err)) })
		if err != nil {
			return describe(err)
		}
	}
	w.needsInit = false
	return nil
}

// exit runs the pool's Exit, if this goroutine has run Init.
func (w *worker) exit() {
	if w.pool.Exit != nil && !w.needsInit {
		w.engine.callLogged("a pool's Exit crashed", func() { w.pool.Exit(w.slot.index) })
	}
}

// work runs tasks for as long as the worker is needed. If an op takes the goroutine with it by runtime.Goexit, another
// carries on.
func (w *worker) work() {
	e, finished := w.engine, false
	defer func() {
		if finished {
			w.slot.retire(w)
			return
		}
		w.needsInit = true
		e.goroutines.Go(func() {
			w.lockThread()
			w.work()
		})
	}()
	defer w.exit()
	id := goroutine.Current()
	e.opGoroutines.addWorker(id, w)
	defer e.opGoroutines.removeWorker(id)

	w.loop()
	w.forget()
	finished = true
}

func (w *worker) loop() {
	var t *task
	for {
		t = w.choose(t)
		switch {
		case w.isSurplus() && w.slot.withdraw():
			if t != nil {
				w.engine.enqueue(t)
				t = nil
			}
			if !w.restAsSpare() {
				return
			}
		case t != nil && w.canBeginStreak(t):
			t = w.streak(t)
		case t != nil:
			w.current = t
			t = w.execute(t)
		case w.pool.idle.Stopped():
			return
		}
	}
}

// forget drops all that the worker holds on to for the sake of speed.
func (w *worker) forget() {
	w.contexts, w.current = contextCache{}, nil
	w.free.Drop(&w.engine.tasks.returned)
	if !w.isStandIn {
		w.slot.local.Trim()
	}
}

// holdNothingDuring calls block, and keeps no user's memory alive meanwhile.
func (w *worker) holdNothingDuring(block func()) {
	w.current = nil
	w.contexts.holdWeakly()
	block()
	w.contexts.holdStrongly()
}
