package agree

import (
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/tensor"
)

// Call is one rank's request for one use of a name.
type Call[T any] struct {
	// Value is the caller's. In a call whose memory is reused, it is what an earlier call of the same name left there.
	Value T

	name  *nameState[T]
	next  *Call[T] // in the one list that holds it
	team  *team[T]
	entry flight.Call // in its team's log
	callState
}

// callState is what starts afresh when a call's memory is reused.
type callState struct {
	counted  bool // it was made before any part was put in for it, so Close waits for its decision
	hadTurn  bool
	putIn    bool // the use has given up on it, so its own part is not wanted
	reusable bool
	order    uint64 // among all calls of its negotiator

	part    Part
	fault   error // what it offers in place of data
	verdict error // if it has failed before its turn
	failure error // if its user has failed it in a batch

	// In a pair.
	sends    bool          // as against receiving
	transfer int           // its number, once it is decided
	data     tensor.Buffer // what is left to move
}

// AllowReuse says that nothing will touch the call once it has ended, so its memory may serve a later call of its name.
// It is for [Config.End], and for the calls of a [Batch] before that is finished.
func (c *Call[T]) AllowReuse() { c.reusable = true }

// NoteFailure tells the flight recorder why a call of a [Batch] has failed. It must come before the batch is finished.
func (c *Call[T]) NoteFailure(err error) { c.failure = err }

// maxSpareCalls covers the micro-batches of a pipeline, which share a name.
const maxSpareCalls = 16

// recycle keeps the memory of a call that has ended, if it may.
func (c *Call[T]) recycle() {
	if name := c.name; c.reusable && name != nil && name.slot != noSlot && name.spare.len < maxSpareCalls {
		c.callState = callState{}
		name.spare.push(c)
	}
}

// callList is a queue of calls. The zero value is empty.
type callList[T any] struct {
	first, last *Call[T]
	len         int
}

func (l *callList[T]) push(c *Call[T]) {
	if l.first == nil {
		l.first = c
	} else {
		l.last.next = c
	}
	l.last = c
	l.len++
}

// pop returns nil if the list is empty.
func (l *callList[T]) pop() *Call[T] {
	c := l.first
	if c == nil {
		return nil
	}
	l.first, c.next = c.next, nil
	if l.first == nil {
		l.last = nil
	}
	l.len--
	return c
}
