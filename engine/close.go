package engine

import (
	"context"
	"fmt"
	"runtime"

	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/internal/runq"
)

// Close refuses new pushes from outside ops, waits for the pending ones, and ends the engine's goroutines. It returns
// what [Engine.WaitAll] would. The engine's variables may then serve another engine, with the errors that they hold.
//
// If ctx ends first, the ops not yet started fail with [ErrClosed], waits are released, and the error names the ops
// still running. Calling Close again waits for those. Inside an op, Close returns [ErrDeadlock].
func (e *Engine) Close(ctx context.Context) error {
	if err := recording.Refuse(ctx, "Close"); err != nil {
		return err
	}
	if e.frameOf(ctx).inside {
		return fmt.Errorf("Close: %w", ErrDeadlock)
	}
	e.graph.Lock()
	if e.phase == open {
		e.phase = draining
		close(e.closing)
	}
	e.graph.Unlock()

	var errs []error
	if err := e.drain(ctx, nil); err != nil {
		e.abort()
		errs = append(errs, fmt.Errorf("Close gave up: %w; %s", err, e.snapshot().describeRunning()))
	} else {
		e.stopWorkers()
		e.crew.wait()
		e.settle()
	}
	return join(append(errs, e.ledger.drain()...))
}

// seal closes the engine to all further ops. It needs the push lock.
func (e *Engine) seal() {
	e.phase = closed
	e.graph.Retire()
	e.watchdog.stop()
}

func (e *Engine) stopWorkers() {
	e.serial.dissolve()
	e.shuffle.dissolve()
	for _, p := range e.pools {
		p.stop()
	}
}

// abort fails the ops that are ready, and makes the others fail in their turn.
func (e *Engine) abort() {
	first := !e.aborted.Swap(true)
	e.graph.Lock()
	e.seal()
	e.graph.Unlock()
	e.stopWorkers()

	swept := make(chan struct{})
	e.crew.spawn(func() {
		defer close(swept)
		for again := true; again; {
			again = false
			for _, p := range e.pools {
				again = p.sweep() || again
			}
		}
	})
	<-swept
	if first {
		close(e.abandoned)
	}
}

// settle waits out the moment between an op being counted and its node ending, in which its variables could not yet
// move to another engine. Only a caller of done or Do can still be there.
func (e *Engine) settle() {
	e.graph.Lock()
	defer e.graph.Unlock()
	for r := range e.records.live {
		for r.Live() && e.ended() == e.graph.Pushed() {
			runtime.Gosched()
		}
	}
}

// sweepSoon has a goroutine empty the queues of a pool that has stopped.
func (p *pool) sweepSoon() {
	if p.sweeping.Swap(true) {
		return
	}
	p.engine.crew.spawn(func() {
		defer func() {
			if p.sweeping.Store(false); p.hasWork() {
				p.sweepSoon()
			}
		}()
		p.sweep()
	})
}

// sweep ends the queued ops, and tells whether there were any.
func (p *pool) sweep() (found bool) {
	for {
		r := p.ranked.Pop(runq.Lowest)
		for q := range p.rings {
			if r == nil {
				r = q.Pop()
			}
		}
		if r == nil {
			return found
		}
		found = true
		p.engine.outside.execute(r)
	}
}
