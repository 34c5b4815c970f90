package horovod

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// optimizerSet holds the optimizers that have passes for a join to flush. The zero value is empty.
type optimizerSet struct {
	mu  sync.Mutex
	all map[*Optimizer]bool
}

func (s *optimizerSet) set(o *Optimizer, waiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == nil {
		s.all = map[*Optimizer]bool{}
	}
	if waiting {
		s.all[o] = true
	} else {
		delete(s.all, o)
	}
}

// dropReplaced keeps a join from flushing the optimizers whose parameters a new one has taken over. The program has
// most likely abandoned their passes. One that it still uses comes back with its next Step.
func (s *optimizerSet) dropReplaced(successor *Optimizer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.all, func(o *Optimizer, _ bool) bool {
		return slices.ContainsFunc(o.slots, func(old *slot) bool { return successor.steps(old.name) })
	})
}

// sorted gives all ranks one order, since optimizers may share variables.
func (s *optimizerSet) sorted() []*Optimizer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.all), func(a, b *Optimizer) int { return cmp.Compare(a.name(), b.name()) })
}
