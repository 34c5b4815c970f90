package engine

import (
	"slices"
	"sync"
	"sync/atomic"
)

// signal wakes the goroutines that wait for some count to change.
//
// A waiter adds itself and then reads the count. Whoever changes the count then reads armed. Both use sequentially
// consistent atomics, so at least one sees the other.
type signal struct {
	armed   atomic.Bool
	mu      sync.Mutex
	waiters []*waiter
}

func (s *signal) add(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiters = append(s.waiters, w)
	s.armed.Store(true)
}

// remove withdraws w, and any wake-up that it has not taken.
func (s *signal) remove(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.waiters, w); i >= 0 {
		s.waiters = slices.Delete(s.waiters, i, i+1)
		s.armed.Store(len(s.waiters) > 0)
	}
	w.reset()
}

// fire wakes and removes all waiters, and tells whether any was asleep.
func (s *signal) fire() (slept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armed.Store(false)
	for _, w := range s.waiters {
		slept = w.rouse() || slept
	}
	clear(s.waiters)
	s.waiters = s.waiters[:0]
	return slept
}
