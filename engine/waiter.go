package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/cpu"
)

// waiter is a goroutine in a wait. It is pooled, so that a wait allocates nothing.
type waiter struct {
	wake    chan struct{} // holds at most one wake-up
	left    atomic.Int32  // watches that have not ended
	watches []watch
}

func (e *Engine) newWaiter() *waiter {
	if w, ok := e.waiters.Get().(*waiter); ok {
		return w
	}
	return &waiter{wake: make(chan struct{}, 1)}
}

// putWaiter takes back a waiter that nobody can wake any more.
func (e *Engine) putWaiter(w *waiter) {
	w.reset()
	clear(w.watches)
	w.watches = w.watches[:0]
	e.waiters.Put(w)
}

// rouse wakes w, and tells whether it was asleep, in which case it is now in line for the caller's processor.
func (w *waiter) rouse() (slept bool) {
	w.wake <- struct{}{}
	return len(w.wake) == 0
}

func (w *waiter) reset() {
	if len(w.wake) > 0 {
		<-w.wake
	}
}

const (
	// waiterPauses lets a waiter see a short op end without going to sleep, for about two microseconds.
	waiterPauses = 32
	// deadlockDelay is how long a wait inside an op blocks before it checks whether it depends on that op.
	// The check reads the whole graph, so most waits should never make it.
	deadlockDelay = 100 * time.Millisecond
)

// blockage describes one wait.
type blockage struct {
	from    *frame
	abort   <-chan struct{} // ends the wait with ErrClosed
	awaited goal
	spun    bool // the caller has already watched for a while
}

// block returns nil when w is woken, or the reason to give up.
func (e *Engine) block(ctx context.Context, w *waiter, b *blockage) error {
	e.waiting.Add(1)
	defer e.waiting.Add(-1)
	e.shuffle.flush()

	if e.multicore && b.from.worker == nil && !b.spun {
		for i := 0; i < waiterPauses && len(w.wake) == 0; i++ {
			cpu.Pause(pauseLength)
		}
	}
	if len(w.wake) > 0 {
		<-w.wake
		return nil
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}

	var timer *time.Timer
	var check <-chan time.Time
	if b.from.inside {
		c, err := b.from.cover()
		if err != nil {
			return err
		}
		defer c.end()
		timer = time.NewTimer(deadlockDelay)
		defer timer.Stop()
		check = timer.C
	}
	for {
		select {
		case <-w.wake:
			return nil
		case <-ctx.Done():
			return contextError(ctx)
		case <-b.abort:
			return ErrClosed
		case <-check:
			if deadlock, known := e.waitsForItself(b); deadlock {
				return ErrDeadlock
			} else if !known {
				timer.Reset(deadlockDelay)
			}
		}
	}
}
