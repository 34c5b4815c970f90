package schedule

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/base/runq"
)

// shuffleDelay is long enough for thousands of pushes, and short enough for a program that waits by other means.
const shuffleDelay = 20 * time.Millisecond

// shuffle gives ops seeded random priorities.
//
// Workers that keep up with the pusher would leave nothing to choose from, so ops that are ready when pushed are held
// back until somebody waits, or for shuffleDelay.
type shuffle[T any] struct {
	Parallel[T]
	seed uint64

	mu      sync.Mutex
	held    []runq.Prioritized[T]
	timer   *time.Timer
	waits   int
	stopped bool
}

// NewShuffle returns the schedule that runs ready ops in an order drawn from seed.
func NewShuffle[T any](pools Pools[T], seed uint64) Schedule[T] {
	return &shuffle[T]{Parallel: Parallel[T]{Pools: pools}, seed: seed}
}

func (s *shuffle[T]) TakesOps() bool { return true }

func (s *shuffle[T]) Ready(op *T, seq uint64, atPush bool) {
	ranked := runq.Prioritized[T]{Item: op, Priority: int64(rand.NewPCG(s.seed, seq).Uint64()>>2) + 1}
	if !atPush {
		s.Pools.QueuePrioritized([]runq.Prioritized[T]{ranked})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, ranked)
	if s.stopped || s.waits > 0 {
		s.releaseLocked()
	} else if s.timer == nil {
		s.timer = time.AfterFunc(shuffleDelay, s.release)
	}
}

func (s *shuffle[T]) BeginWait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits++
	s.releaseLocked()
}

func (s *shuffle[T]) EndWait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits--
}

func (s *shuffle[T]) Held() []*T {
	s.mu.Lock()
	defer s.mu.Unlock()
	ops := make([]*T, len(s.held))
	for i, held := range s.held {
		ops[i] = held.Item
	}
	return ops
}

func (s *shuffle[T]) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.releaseLocked()
}

func (s *shuffle[T]) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseLocked()
}

func (s *shuffle[T]) releaseLocked() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	s.Pools.QueuePrioritized(s.held)
	s.held = nil
}
