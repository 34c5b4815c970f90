package wake

import (
	"sync"
	"sync/atomic"
)

// Sleeper is a goroutine that can be woken. It may be on one [Signal] at a time.
type Sleeper struct {
	// C holds at most one wake-up.
	C     chan struct{}
	place int // in the signal's list, under its mutex
}

// NewSleeper returns a sleeper that has not been woken.
func NewSleeper() Sleeper { return Sleeper{C: make(chan struct{}, 1)} }

// Wake tells whether s was asleep already, in which case it is now in line for the caller's processor.
func (s *Sleeper) Wake() (wasAsleep bool) {
	s.C <- struct{}{}
	return len(s.C) == 0
}

// Woken tells whether a wake-up is waiting to be taken.
func (s *Sleeper) Woken() bool { return len(s.C) > 0 }

// Reset drops a wake-up that has not been taken. Nobody may be about to wake s.
func (s *Sleeper) Reset() {
	if s.Woken() {
		<-s.C
	}
}

// Signal wakes the goroutines that wait for some count to change. The zero value has none.
//
// A sleeper adds itself and then reads the count. Whoever changes the count then asks Armed. Both use sequentially
// consistent atomics, so at least one sees the other.
type Signal struct {
	armed    atomic.Bool
	mu       sync.Mutex
	sleepers []*Sleeper
}

// Armed tells whether there is a sleeper. It takes no lock.
func (s *Signal) Armed() bool { return s.armed.Load() }

// Add has the next Fire wake sleeper.
func (s *Signal) Add(sleeper *Sleeper) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sleeper.place = len(s.sleepers)
	s.sleepers = append(s.sleepers, sleeper)
	s.armed.Store(true)
}

// Remove undoes Add, and drops a wake-up that sleeper has not taken.
func (s *Signal) Remove(sleeper *Sleeper) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sleeper.Reset()
	last := len(s.sleepers) - 1
	if sleeper.place > last || s.sleepers[sleeper.place] != sleeper {
		return
	}
	moved := s.sleepers[last]
	moved.place = sleeper.place
	s.sleepers[sleeper.place] = moved
	s.sleepers[last] = nil
	s.sleepers = s.sleepers[:last]
	s.armed.Store(last > 0)
}

// Fire wakes and removes all sleepers, and tells whether any was asleep already.
func (s *Signal) Fire() (wasAsleep bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armed.Store(false)
	for _, sleeper := range s.sleepers {
		wasAsleep = sleeper.Wake() || wasAsleep
	}
	clear(s.sleepers)
	s.sleepers = s.sleepers[:0]
	return wasAsleep
}
