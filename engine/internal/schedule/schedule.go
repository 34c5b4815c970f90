package schedule

import "github.com/varflow/varflow/internal/base/runq"

// Schedule decides when a ready op goes to its pool. Its methods are safe for concurrent use, and do not block.
// An op is known by seq, its place in push order.
type Schedule[T any] interface {
	// TakesOps tells whether the engine must call Ready and Returned, or Bypass, for every op. If not, it may queue
	// ops itself, which is faster.
	TakesOps() bool
	// Ready takes an op that is ready, to pass to the pools now or later. atPush says that it had no op to follow.
	Ready(op *T, seq uint64, atPush bool)
	// Returned says that an op which it passed on has given up its goroutine.
	Returned()
	// Bypass says that an op will not come to Ready.
	Bypass(seq uint64)

	// BeginWait says that a goroutine is about to block until ops have ended, and EndWait that it no longer does.
	BeginWait()
	EndWait()
	// Suspend says that an op's body waits for ops up to last. After the wait, the body calls resume. If that returns a
	// channel, the body may go on only once it is closed.
	Suspend(last uint64) (resume func() <-chan struct{})

	// Held returns the ready ops that it is keeping from the pools.
	Held() []*T
	// Stop passes on all ops, from now on at once.
	Stop()
}

// Pools is where a schedule sends ops.
type Pools[T any] interface {
	// Queue queues an op with its own priority.
	Queue(op *T)
	// QueuePrioritized queues ops with the given priorities. A worker sees none of its pool's before it can see them all.
	QueuePrioritized(ops []runq.Prioritized[T])
}

// Parallel leaves the order to the pools. The other schedules embed it for its Pools, and for the methods that they have
// no use for.
type Parallel[T any] struct{ Pools Pools[T] }

//revive:disable:exported // Schedule documents these.

func (Parallel[T]) TakesOps() bool                        { return false }
func (p Parallel[T]) Ready(op *T, _ uint64, _ bool)       { p.Pools.Queue(op) }
func (Parallel[T]) Returned()                             {}
func (Parallel[T]) Bypass(uint64)                         {}
func (Parallel[T]) BeginWait()                            {}
func (Parallel[T]) EndWait()                              {}
func (Parallel[T]) Suspend(uint64) func() <-chan struct{} { return resumeAtOnce }
func (Parallel[T]) Held() []*T                            { return nil }
func (Parallel[T]) Stop()                                 {}

func resumeAtOnce() <-chan struct{} { return nil }
