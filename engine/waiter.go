package engine

import (
	"context"
	"sync/atomic"

	"github.com/varflow/varflow/engine/internal/deadlock"
	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/engine/internal/wake"
	"github.com/varflow/varflow/internal/base/cpu"
)

// waiterPauses lets a waiter see a short op end without going to sleep, for about two microseconds.
const waiterPauses = 32

// waiter is a goroutine in a wait of any kind. It is pooled, so that a wait allocates nothing.
//
// The caller says what it waits for, arranges to be woken when that has happened, and calls block. If block gives up, the
// caller takes the arrangement back, and may find that it has been woken after all.
type waiter struct {
	wake.Sleeper
	from    *frame
	goal    snapshot.Goal
	watches []watch
	left    atomic.Int32  // watches that have not ended
	blocker *scopes.Scope // on whose Idle a wait for a scope sleeps

	spun       bool // the caller has already watched for a while
	forClose   bool // it outlasts an earlier Close that has given up, and is not checked for cycles
	inDetector deadlock.Wait
}

func (e *Engine) newWaiter() *waiter {
	if w, ok := e.waiters.Get().(*waiter); ok {
		return w
	}
	w := &waiter{Sleeper: wake.NewSleeper()}
	w.inDetector.Found = make(chan struct{}, 1)
	return w
}

// putWaiter takes back a waiter that nobody can wake any more.
func (e *Engine) putWaiter(w *waiter) {
	w.Reset()
	clear(w.watches)
	w.watches = w.watches[:0]
	w.from, w.spun, w.forClose = nil, false, false
	w.goal = snapshot.Goal{Writers: w.goal.Writers[:0]}
	w.inDetector.Goal = snapshot.Goal{}
	e.waiters.Put(w)
}

// block returns nil when w is woken, or the reason to give up.
func (e *Engine) block(ctx context.Context, w *waiter) error {
	if ctx == nil { // A panic here would leave w hanging on what it waits for.
		return errNilContext
	}
	e.waiting.Add(1)
	defer e.waiting.Add(-1)
	e.schedule.BeginWait()
	defer e.schedule.EndWait()

	if e.multicore && w.from.worker == nil && !w.spun {
		for i := 0; i < waiterPauses && !w.Woken(); i++ {
			cpu.Pause(pauseLength)
		}
	}
	if w.Woken() {
		<-w.C
		if !w.awaitBlocker() {
			return nil
		}
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}

	id := goroutine.Current()
	onWorker := e.opGoroutines.worker(id)
	b, err := blockWorker(w.from, onWorker)
	if err != nil {
		return err
	}
	defer b.end()
	if w.forClose || (onWorker == nil && e.opGoroutines.dos.Load() == 0) {
		return e.sleep(ctx, w)
	}

	// This goroutine may be running an op, which cannot end before the wait does.
	d := &w.inDetector
	d.Goal, d.Goroutine, d.WorkerOp = w.goal, id, 0
	if onWorker != nil {
		d.WorkerOp = onWorker.current.seq()
	}
	e.deadlocks.Begin(d)
	err = e.sleep(ctx, w)
	if e.deadlocks.End(d) {
		return ErrDeadlock
	}
	return err
}

func (e *Engine) sleep(ctx context.Context, w *waiter) error {
	abandoned := e.abandoned
	if w.forClose {
		abandoned = nil
	}
	for {
		select {
		case <-w.C:
			// A wait for a scope may be woken many times. It stays one wait, or the detector would never find it old enough.
			if !w.awaitBlocker() {
				return nil
			}
		case <-ctx.Done():
			return contextError(ctx)
		case <-abandoned:
			return ErrClosed
		case <-w.inDetector.Found:
			return ErrDeadlock
		}
	}
}
