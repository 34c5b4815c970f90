package engine

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/guard"
)

// worker is a goroutine that runs a pool's ops. Its plain fields are its own, unless marked.
type worker struct {
	_ cpu.Pad
	runner
	pool    *pool
	seat    *seat
	standIn bool // it has no queue of its own, and leaves when it is not needed
	wake    chan struct{}

	contexts contextCache
	current  uint64 // the op whose body it ran last
	turns    uint32
	victim   int  // the seat to steal from first
	woke     bool // its last op has woken a waiter
	replaced bool // its goroutine is new, and has yet to run Init

	goroutine atomic.Uint64
	inAsync   atomic.Bool
	waits     waitCounts // under seat.mu
	_         cpu.Pad
}

func newWorker(s *seat, standIn bool) *worker {
	w := &worker{pool: s.pool, seat: s, standIn: standIn, wake: make(chan struct{}, 1), victim: s.index}
	w.engine, w.worker, w.tally = s.pool.engine, w, s.outside.tally
	return w
}

// start runs the worker, and reports the outcome of its Init. After an error it has exited.
func (w *worker) start() <-chan error {
	started := make(chan error, 1)
	w.engine.crew.spawn(func() {
		w.occupyGoroutine()
		err := w.init(func(err error) { started <- err })
		started <- err
		if err == nil {
			w.work()
		}
	})
	return started
}

func (w *worker) occupyGoroutine() {
	if w.pool.LockThread {
		runtime.LockOSThread() // never unlocked, so that no other goroutine inherits what Init did to the thread
	}
	w.goroutine.Store(goroutineID())
}

// init runs the pool's Init. If that calls runtime.Goexit, the error goes to exiting.
func (w *worker) init(exiting func(error)) error {
	if w.pool.Init != nil {
		describe := func(err error) error {
			return fmt.Errorf("starting worker %d of %s: %w", w.seat.index, describePool(w.pool.name), err)
		}
		_, err := guard.Call(
			func() error { return w.pool.Init(w.seat.index) },
			func(err error) { exiting(describe(err)) })
		if err != nil {
			return describe(err)
		}
	}
	w.replaced = false
	return nil
}

// exit runs the pool's Exit, if this goroutine has run Init.
func (w *worker) exit() {
	if w.pool.Exit != nil && !w.replaced {
		w.engine.callLogged("a pool's Exit crashed", func() { w.pool.Exit(w.seat.index) })
	}
}

// work runs ops until the pool stops. If an op takes the goroutine with it by runtime.Goexit, another carries on.
func (w *worker) work() {
	exited := true
	defer func() {
		if exited {
			w.replaced = true
			w.engine.crew.spawn(func() {
				w.occupyGoroutine()
				w.work()
			})
		}
	}()
	defer w.exit()

	var r *record
	for {
		if r = w.choose(r); r == nil {
			break
		}
		if w.standIn && w.seat.surplus.Load() {
			if withdrawn, spare := w.seat.withdraw(w); withdrawn {
				w.engine.enqueue(r)
				if r = nil; !spare {
					break
				}
				w.park()
				continue
			}
		}
		r = w.execute(r)
	}
	if w.free != nil && w.free.n > 0 {
		w.free = w.engine.depot.deposit(w.free)
	}
	w.contexts = contextCache{}
	exited = false
}

// park blocks until the worker is woken.
func (w *worker) park() {
	w.contexts.loosen()
	<-w.wake
	w.contexts.tighten()
}
