package shm

import (
	"sync/atomic"

	"github.com/varflow/varflow/internal/cpu"
)

// side is what one end of a ring publishes. Each field has two cache lines to itself, since lines are fetched in pairs.
type side struct {
	moved  atomic.Uint64 // bytes written, or bytes read
	_      [120]byte
	asleep atomic.Uint32
	_      [124]byte
}

// ring is this rank's end of a stream of bytes. Sending and receiving are the same walk: each end may go as far as the
// other has come, plus a lead, which is the ring's size for the sender and nothing for the receiver.
//
// An end that is about to sleep sets asleep and then looks once more. The other end publishes its progress and then
// looks at asleep. Both use sequentially consistent atomics, so one of them sees the other.
type ring struct {
	peer         int
	data         []byte // the ring, twice over
	mine, theirs *side
	lead         uint64

	at, limit uint64
	bell      atomic.Pointer[chan struct{}] // of the call that sleeps here
	held      bool                          // during one pass of advance: an earlier message is unfinished
}

func (r *ring) init(peer int, data []byte, mine, theirs *side, lead int) {
	r.peer, r.data, r.mine, r.theirs, r.lead = peer, data, mine, theirs, uint64(lead)
}

// padded is the room that n bytes take. Messages start on cache lines, and an empty one takes a line too.
func padded(n int) int { return (max(n, 1) + cpu.LineSize - 1) &^ (cpu.LineSize - 1) }

// window returns the bytes that this end may use now, having looked at the other end if they are fewer than want.
func (r *ring) window(want int) []byte {
	size := uint64(len(r.data) / 2)
	if r.limit-r.at < uint64(want) {
		r.limit = r.theirs.moved.Load() + r.lead
	}
	return r.data[r.at&(size-1):][:min(r.limit-r.at, size)]
}

// copy moves bytes between a window and data, in this end's direction, and returns their number.
func (r *ring) copy(window, data []byte) int {
	if r.lead > 0 {
		return copy(window, data)
	}
	return copy(data, window)
}

// pass hands n bytes to the other end, and tells whether it needs waking.
func (r *ring) pass(n int) (asleep bool) {
	r.at += uint64(n)
	r.mine.moved.Store(r.at)
	return r.theirs.asleep.Load() != 0 && r.theirs.asleep.Swap(0) != 0
}

func (r *ring) wake() {
	if bell := r.bell.Load(); bell != nil {
		select {
		case *bell <- struct{}{}:
		default:
		}
	}
}
