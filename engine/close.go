package engine

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/sched/anomaly"
)

// phase is how far an engine has come in closing. It changes under the push lock.
//
//	open ──── Close is called ────► draining ──── nothing is pending, or Close gives up ────► closed
//	          Engine.closing is closed            sealLocked
//
// A Close that gives up also sets Engine.aborted, so that ops fail unrun. It ends those that are ready, and only then
// closes Engine.abandoned, so a wait for one of them gets that op's failure, and only the other waits give up.
type phase uint8

const (
	open     phase = iota
	draining       // Close has been called, and ops may still push
	closed
)

// Close refuses new pushes from outside ops, waits for the pending ones, and ends the engine's goroutines. It returns
// what [Engine.WaitAll] would. The engine's variables may then serve another engine, with the errors that they hold.
//
// If ctx ends first, the ops not yet started fail with [ErrClosed], waits are released, and the error names the ops
// still running. Calling Close again waits for those. Inside an op, Close returns [ErrDeadlock].
func (e *Engine) Close(ctx context.Context) error {
	from, err := e.beginWait(ctx, "Close")
	if err != nil {
		return err
	}
	if from.inside {
		return fmt.Errorf("Close: %w", ErrDeadlock)
	}
	e.deps.Lock()
	if e.phase == open {
		e.phase = draining
		close(e.closing)
	}
	e.deps.Unlock()
	defer e.withdrawStatus()

	var errs []error
	if err := e.drain(ctx, true); err != nil {
		e.abort()
		errs = append(errs, fmt.Errorf("Close gave up: %w; %s", err, describeRunning(e.snapshot())))
	} else {
		e.stopWorkers()
		e.goroutines.Wait()
		e.deps.Lock()
		e.settleLocked()
		e.trimLocked(0) // The variables keep the engine alive.
		e.deps.Unlock()
	}
	return join(append(errs, e.ledger.Take().Errors()...))
}

// sealLocked closes the engine to all further ops.
func (e *Engine) sealLocked() {
	if e.detectsAnomalies && e.phase != closed {
		anomaly.Release()
	}
	e.phase = closed
	e.deps.Retire()
	e.watchdog.Stop()
	e.reclaimer.stop()
	e.deadlocks.Stop()
}

func (e *Engine) stopWorkers() {
	e.schedule.Stop()
	for _, p := range e.pools {
		p.stop()
	}
}

// abort fails the ops that are ready, and makes the others fail in their turn.
func (e *Engine) abort() {
	first := !e.aborted.Swap(true)
	e.deps.Lock()
	e.sealLocked()
	e.deps.Unlock()
	e.stopWorkers()

	swept := make(chan struct{})
	e.sweepAll(swept)
	<-swept
	if first {
		close(e.abandoned)
	}
}

// sweepAll has a goroutine end all tasks that are ready or become so, and then close swept. If a release function takes
// that goroutine with it by runtime.Goexit, another carries on.
func (e *Engine) sweepAll(swept chan<- struct{}) {
	e.goroutines.Go(func() {
		finished := false
		defer func() {
			if finished {
				close(swept)
			} else {
				e.sweepAll(swept)
			}
		}()
		for again := true; again; {
			again = false
			for _, p := range e.pools {
				again = p.sweep() || again
			}
		}
		finished = true
	})
}

// settleLocked waits out the moment between the last task being counted and its node ending, in which its variables could
// not yet move to another engine. It does nothing if a task is yet to be counted.
func (e *Engine) settleLocked() {
	for e.tallies.ended() == e.deps.Pushed() && !e.deps.Idle() {
		runtime.Gosched()
	}
}

func describeRunning(s *snapshot.Snapshot) string {
	if running := s.Started(); len(running) > 0 {
		return "still running: " + strings.Join(running, ", ")
	}
	return "no op is running"
}
