package engine

import (
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/engine/internal/idle"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/runq"
)

// pool is a set of workers and the queues of their ready tasks. Whoever queues a task must then call notify. Package idle
// explains why no task is then left waiting while a worker sleeps.
type pool struct {
	Pool
	engine *Engine
	name   string
	index  uint16
	slots  []*workerSlot

	idle idle.Workers
	_    cpu.Pad

	byPriority runq.Heap[task] // tasks with a priority other than 0
	_          cpu.Pad

	pushed  runq.Ring[task] // tasks that were ready when pushed; produced under the push lock
	inbox   runq.Ring[task] // tasks made ready from outside the pool; produced under inboxMu
	inboxMu sync.Mutex

	sweepers    atomic.Int32
	maxSweepers int32
}

func newPool(e *Engine, index uint16, name string, cfg Pool) *pool {
	p := &pool{Pool: cfg, engine: e, name: name, index: index, maxSweepers: 1}
	for i := range cfg.Workers {
		p.slots = append(p.slots, newWorkerSlot(p, i))
	}
	return p
}

// preparesThreads tells whether the user has set the pool's workers up, so that no other goroutine will do in their place.
func (p *pool) preparesThreads() bool { return p.LockThread || p.Init != nil }

// add queues a ready task from any goroutine.
func (p *pool) add(t *task) {
	if t.op.has(opPriority) {
		p.byPriority.Push(t, t.op.priority)
		return
	}
	p.inboxMu.Lock()
	p.inbox.Push(t)
	p.inboxMu.Unlock()
}

// notify makes sure that some goroutine will look at the queues.
func (p *pool) notify() {
	if !p.idle.WillLook() {
		p.wake()
	}
}

func (p *pool) wake() {
	if p.idle.Stopped() {
		p.sweepSoon()
	} else {
		p.idle.WakeOne()
	}
}

// stop makes the workers exit once they have nothing to run.
func (p *pool) stop() {
	p.idle.Stop()
	for _, s := range p.slots {
		s.dismissSpare()
	}
}

// rings yields the queues of the tasks with no priority.
func (p *pool) rings(yield func(*runq.Ring[task]) bool) {
	if !yield(&p.inbox) || !yield(&p.pushed) {
		return
	}
	for _, s := range p.slots {
		if !yield(&s.local) {
			return
		}
	}
}

func (p *pool) hasWork() bool {
	for q := range p.rings {
		if q.Len() > 0 {
			return true
		}
	}
	return !p.byPriority.Empty()
}

// sweepSoon has a goroutine empty the queues of a pool that has stopped.
func (p *pool) sweepSoon() {
	for {
		n := p.sweepers.Load()
		if n == p.maxSweepers { // Each looks at the queues once more after it has counted itself out.
			return
		}
		if p.sweepers.CompareAndSwap(n, n+1) {
			break
		}
	}
	p.engine.goroutines.Go(func() {
		defer func() {
			p.sweepers.Add(-1)
			if p.hasWork() {
				p.sweepSoon()
			}
		}()
		p.sweep()
	})
}

// sweep ends the queued tasks, and tells whether there were any. Of these, only a Clear or a Free runs.
func (p *pool) sweep() (found bool) {
	for {
		t := p.byPriority.Pop(runq.Lowest)
		for q := range p.rings {
			if t == nil {
				t = q.Pop()
			}
		}
		if t == nil {
			return found
		}
		found = true
		p.engine.outside.execute(t)
	}
}
