package engine

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/recording"
)

// WaitAll blocks until nothing is pending. It returns, joined in push order, the failures that no wait has returned
// yet. Past 100 they are only counted.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up, and the failures are kept
// for a later wait. Inside an op, WaitAll returns [ErrDeadlock].
func (e *Engine) WaitAll(ctx context.Context) error {
	if err := recording.Refuse(ctx, "WaitAll"); err != nil {
		return err
	}
	if e.frameOf(ctx).inside {
		return fmt.Errorf("WaitAll: %w", ErrDeadlock)
	}
	if err := e.drain(ctx, e.abandoned); err != nil {
		return e.gaveUp(err, goal{all: true})
	}
	return join(e.ledger.drain())
}

// drain blocks until nothing is pending. If Close has been called, the engine is closed from that moment on.
func (e *Engine) drain(ctx context.Context, abort <-chan struct{}) error {
	pushed, idle := e.isIdle()
	if !idle && e.spinUntil(pushed) {
		pushed, idle = e.isIdle()
	}
	if idle {
		return nil
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	b := blockage{from: &outermost, abort: abort, spun: true}
	for err := error(nil); !idle; pushed, idle = e.isIdle() {
		if err != nil {
			return err
		}
		e.idleAt.Store(pushed)
		e.idle.add(w)
		e.checkIdle()
		err = e.block(ctx, w, &b)
		e.idle.remove(w)
	}
	return nil
}

func (e *Engine) isIdle() (pushed uint64, idle bool) {
	e.graph.Lock()
	defer e.graph.Unlock()
	pushed = e.graph.Pushed()
	if idle = e.ended() == pushed; idle && e.phase == draining {
		e.seal()
	}
	return pushed, idle
}

// spinUntil watches the workers' counts for a moment, which for a short op is quicker than being woken.
func (e *Engine) spinUntil(ended uint64) bool {
	if !e.multicore {
		return false
	}
	e.waiting.Add(1)
	defer e.waiting.Add(-1)
	for range waiterPauses {
		if cpu.Pause(pauseLength); e.ended() >= ended {
			return true
		}
	}
	return false
}

// checkIdle wakes the callers of drain if all the ops that they knew of have ended, and tells whether one was asleep.
// A worker calls it when it runs out of ops, which the one that ends the last op is bound to.
func (e *Engine) checkIdle() bool {
	return e.idle.armed.Load() && e.ended() >= e.idleAt.Load() && e.idle.fire()
}
