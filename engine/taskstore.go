package engine

import (
	"github.com/varflow/varflow/engine/internal/freelist"
	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/dep"
)

const (
	// slabTasks makes a slab 64 KiB. An object that large starts on a page, so tasks start on cache lines.
	slabTasks = 256
	// keptTasks is how many tasks an idle engine keeps.
	keptTasks = 4 * slabTasks
)

// taskStore hands out the memory of plain pushes. It grows to the largest number of them that are pending at once, until
// it is trimmed. Its methods need the push lock.
type taskStore struct {
	inHand freelist.Local[pushedTask]
	unused []pushedTask // of the last slab
	_      cpu.Pad

	// returned is where finishers leave tasks, with no need of the push lock.
	returned freelist.Shared[pushedTask]
}

// take returns a free task, and tells whether the store has had to grow beyond what an idle engine keeps.
func (s *taskStore) take(g *dep.Graph) (t *pushedTask, grew bool) {
	for {
		t = s.inHand.Take(&s.returned)
		switch {
		case t == nil:
			s.grow(g)
			grew = g.Slots() > keptTasks
		case g.Registered(&t.Node, t.index): // A worker may return a task that a trim has dropped.
			return t, grew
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

// trim drops the tasks after the last that is pending, but keeps at least keep, and trims the graph to match.
func (s *taskStore) trim(g *dep.Graph, keep int) {
	before := g.Slots()
	g.Trim(max(keep, g.SlotsInUse()))
	if g.Slots() == before {
		return
	}
	s.unused = nil
	s.inHand.Drop(&s.returned)
	s.returned.Keep(func(t *pushedTask) bool { return g.Registered(&t.Node, t.index) })
}
