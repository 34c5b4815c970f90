package schedule

import (
	"container/heap"
	"sync"

	"github.com/varflow/varflow/internal/base/runq"
)

// serial lets ready ops through one at a time, in push order.
//
// While a body waits, the ops that it may need are let through as they become ready: those up to the one awaited.
// When its wait is over, it goes on once no other body is running, and before any new op.
type serial[T any] struct {
	Parallel[T]

	mu        sync.Mutex
	ready     runq.Heap[T]    // with minus seq as the priority
	next      uint64          // the first op that has not been let through
	early     map[uint64]bool // later ops that have
	running   int             // bodies that have not returned, suspended ones too
	suspended suspensions
	resuming  []*suspension // those whose waits are over, oldest first
	stopped   bool
}

// NewSerial returns the schedule that runs one body at a time.
func NewSerial[T any](pools Pools[T]) Schedule[T] {
	return &serial[T]{Parallel: Parallel[T]{Pools: pools}, next: 1, early: map[uint64]bool{}}
}

func (s *serial[T]) TakesOps() bool { return true }

func (s *serial[T]) Ready(op *T, seq uint64, _ bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready.Push(op, -int64(seq))
	s.advanceLocked()
}

func (s *serial[T]) Returned() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	s.advanceLocked()
}

func (s *serial[T]) Bypass(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markPassedLocked(seq)
	s.advanceLocked()
}

func (s *serial[T]) Suspend(last uint64) func() <-chan struct{} {
	body := &suspension{last: last, turn: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	heap.Push(&s.suspended, body)
	s.advanceLocked()
	return func() <-chan struct{} { return s.resume(body) }
}

func (s *serial[T]) resume(body *suspension) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resuming = append(s.resuming, body)
	s.advanceLocked()
	if len(s.resuming) == 0 {
		return nil
	}
	return body.turn
}

func (s *serial[T]) Held() []*T { return s.ready.Snapshot() }

func (s *serial[T]) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.advanceLocked()
}

// advanceLocked lets bodies go on and ops through, for as long as no body is at work.
func (s *serial[T]) advanceLocked() {
	for s.stopped || s.running <= len(s.suspended) {
		if len(s.resuming) > 0 {
			body := s.resuming[0]
			s.resuming = s.resuming[1:]
			heap.Remove(&s.suspended, body.place)
			close(body.turn)
			continue
		}
		seq := uint64(-s.ready.Top())
		if s.ready.Empty() || (seq > s.lastAllowedLocked() && !s.stopped) {
			return
		}
		s.markPassedLocked(seq)
		s.running++
		s.Pools.Queue(s.ready.Pop(runq.Lowest))
	}
}

func (s *serial[T]) lastAllowedLocked() uint64 {
	if s.running > 0 && len(s.suspended) > 0 {
		return s.suspended[0].last
	}
	return s.next
}

func (s *serial[T]) markPassedLocked(seq uint64) {
	s.early[seq] = true
	for s.early[s.next] {
		delete(s.early, s.next)
		s.next++
	}
}

// suspension is a body that waits for ops up to last.
type suspension struct {
	last  uint64
	turn  chan struct{}
	place int
}

// suspensions is a heap with the highest last on top.
type suspensions []*suspension

func (h suspensions) Len() int           { return len(h) }
func (h suspensions) Less(i, j int) bool { return h[i].last > h[j].last }

func (h suspensions) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *suspensions) Push(x any) {
	body := x.(*suspension)
	body.place = len(*h)
	*h = append(*h, body)
}

func (h *suspensions) Pop() any {
	body := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return body
}
