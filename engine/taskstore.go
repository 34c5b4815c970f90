package engine

import (
	"unsafe"

	"github.com/varflow/varflow/engine/internal/freelist"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

const (
	// slabTasks makes a slab 64 KiB. An object that large starts on a page, so tasks start on cache lines.
	slabTasks = 256
	// keptTasks is how many tasks an idle engine keeps.
	keptTasks = 4 * slabTasks
	// prefetchAhead gives a task's lines the time of a few pushes to arrive from the core that ended it.
	prefetchAhead = 3
)

// taskStore hands out the memory of pushed tasks. It grows to the largest number of them that are pending at once, until
// it is trimmed. Its methods need the push lock.
type taskStore struct {
	inHand freelist.Local[pushedTask]
	unused []pushedTask // of the last slab
	_      cpu.Pad

	// returned is where finishers leave tasks, with no need of the push lock.
	returned freelist.Shared[pushedTask]
}

// takeTaskLocked returns a free task.
func (e *Engine) takeTaskLocked() *pushedTask {
	s, g := &e.tasks, &e.deps
	for {
		t := s.inHand.Take()
		switch {
		case t != nil && g.Registered(&t.Node, t.index): // A worker may return a task that a trim has dropped.
			if ahead := s.inHand.Peek(prefetchAhead); ahead != nil {
				cpu.Prefetch(unsafe.Pointer(ahead))
			}
			return t
		case t == nil && !s.inHand.Refill(&s.returned):
			s.grow(g)
			if g.NodeSlots() > keptTasks {
				e.armReclaimerLocked()
			}
		}
	}
}

func (s *taskStore) grow(g *dep.Graph) {
	if len(s.unused) == 0 {
		s.unused = make([]pushedTask, slabTasks)
	}
	fresh := s.unused[:freelist.BundleSize]
	s.unused = s.unused[len(fresh):]
	for i := range fresh {
		t := &fresh[i]
		t.op, t.ownOp.opDetails = &t.ownOp, &t.details
		t.index = g.Register(&t.Node)
	}
	s.inHand.Fill(fresh)
}

// trim trims the graph to keep tasks, as far as it can, and drops the free tasks that have lost their slots.
func (s *taskStore) trim(g *dep.Graph, keep int) {
	before, hadStragglers := g.NodeSlots(), g.HasStragglers()
	g.Trim(keep)
	if g.NodeSlots() == before && !hadStragglers {
		return
	}
	s.unused = nil
	s.inHand.Drop(&s.returned)
	s.returned.Keep(func(t *pushedTask) bool { return g.Registered(&t.Node, t.index) })
}

// recycle gives a task's memory back to the pushers.
func (x *runner) recycle(t *pushedTask) {
	if w := x.worker; w != nil {
		if !w.isStandIn {
			x.free.Put(t, &x.engine.tasks.returned)
			return
		}
		x = &w.slot.outside // A stand-in may not last long enough to fill a bundle.
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.free.Put(t, &x.engine.tasks.returned)
}

// dropFree is for a runner with no worker.
func (x *runner) dropFree() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.free.Drop(&x.engine.tasks.returned)
}
