package engine

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/base/cpu"
)

// WaitAll blocks until nothing is pending. It returns, joined in push order, the failures that no wait has returned
// yet. Past 100 they are only counted.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up, and the failures are kept
// for a later wait. Inside an op, WaitAll returns [ErrDeadlock].
func (e *Engine) WaitAll(ctx context.Context) error {
	from, err := e.beginWait(ctx, "WaitAll")
	if err != nil {
		return err
	}
	if from.inside {
		return fmt.Errorf("WaitAll: %w", ErrDeadlock)
	}
	if err := e.drain(ctx, false); err != nil {
		return e.gaveUp(err, snapshot.Goal{All: true})
	}
	return join(e.ledger.Take().Errors())
}

// drain blocks until nothing is pending. If Close has been called, the engine is closed from that moment on.
func (e *Engine) drain(ctx context.Context, forClose bool) error {
	pushed, idle := e.finishIfIdle()
	if !idle && e.spinUntil(pushed) {
		pushed, idle = e.finishIfIdle()
	}
	if idle {
		return nil
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	w.from, w.goal.All, w.spun, w.forClose = &outermost, true, true, forClose
	for {
		e.idleAt.Store(pushed)
		e.idle.Add(&w.Sleeper)
		e.checkIdle()
		err := e.block(ctx, w)
		e.idle.Remove(&w.Sleeper)
		if pushed, idle = e.finishIfIdle(); idle {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// finishIfIdle tells whether nothing is pending, and then does what was waiting for that.
func (e *Engine) finishIfIdle() (pushed uint64, idle bool) {
	e.deps.Lock()
	defer e.deps.Unlock()
	pushed = e.deps.Pushed()
	if e.tallies.ended() != pushed {
		return pushed, false
	}
	if e.phase == draining {
		e.sealLocked()
	}
	if e.deps.NodeSlots() > burstTasks {
		e.settleLocked()
		e.trimLocked(keptTasks)
	}
	return pushed, true
}

// spinUntil watches the workers' counts for a moment, which for a short op is quicker than being woken.
func (e *Engine) spinUntil(ended uint64) bool {
	if !e.multicore {
		return false
	}
	e.waiting.Add(1)
	defer e.waiting.Add(-1)
	for range waiterPauses {
		cpu.Pause(pauseLength)
		if e.tallies.ended() >= ended {
			return true
		}
	}
	return false
}

// checkIdle wakes the callers of drain if all the ops that they knew of have ended, and tells whether one was asleep.
// A worker calls it when it runs out of tasks, which the one that ends the last is bound to.
func (e *Engine) checkIdle() bool {
	return e.idle.Armed() && e.tallies.ended() >= e.idleAt.Load() && e.idle.Fire()
}
