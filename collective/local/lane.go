package local

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/cpu"
)

const (
	// laneSlots is how many messages a sender may be ahead.
	laneSlots = 4
	// copiedBytes is the longest message that is buffered. A longer one is lent until the receiver has copied it.
	copiedBytes = 96
)

// lane carries messages from one rank to another, through a ring of slots.
//
// A side that is about to sleep leaves its bell in the lane and then looks once more. The other side makes progress
// and then looks for a bell. Both use sequentially consistent atomics, so one of them sees the other.
type lane struct {
	slots [laneSlots]slot

	sent      uint64 // the sender's own
	seenTaken uint64 // the sender's last look at taken
	_         cpu.Pad
	taken     atomic.Uint64
	_         cpu.Pad

	bells [2]atomic.Pointer[bell] // of the sender and the receiver
	_     cpu.Pad

	sides [2]struct {
		held bool // during one pass of advance: a message of this side is stuck
		_    cpu.Pad
	}

	mu    sync.Mutex // held to use or revoke a loan
	loans [laneSlots][]byte
}

// slot fills two cache lines, so a short message arrives with the number that announces it.
type slot struct {
	number atomic.Uint64 // of the message in it, from 1
	size   int
	data   [copiedBytes]byte
	_      [16]byte
}

const (
	sender = iota
	receiver
)

type bell chan struct{}

func (w *world) lane(from, to int) *lane {
	p := &w.lanes[from*w.size+to]
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(lane))
	}
	return p.Load()
}

// post queues data and returns its number, or 0 if the lane is full.
func (l *lane) post(data []byte) uint64 {
	if l.sent-l.seenTaken == laneSlots {
		if l.seenTaken = l.taken.Load(); l.sent-l.seenTaken == laneSlots {
			return 0
		}
	}
	i := l.sent % laneSlots
	s := &l.slots[i]
	if s.size = len(data); s.size <= copiedBytes {
		copy(s.data[:], data)
	} else {
		l.loans[i] = data
	}
	l.sent++
	s.number.Store(l.sent)
	l.wake(receiver)
	return l.sent
}

// take fills dst with the next message, and tells whether there was one. A loan that has been revoked never arrives:
// its sender is about to abort or close.
func (l *lane) take(dst []byte) (bool, error) {
	next := l.taken.Load()
	i := next % laneSlots
	s := &l.slots[i]
	if s.number.Load() != next+1 {
		return false, nil
	}
	if s.size != len(dst) {
		return false, fmt.Errorf("local: a message of %d bytes met a receive of %d", s.size, len(dst))
	}
	if s.size <= copiedBytes {
		copy(dst, s.data[:])
	} else if !l.takeLoan(dst, i) {
		return false, nil
	}
	l.taken.Store(next + 1)
	l.wake(sender)
	return true, nil
}

func (l *lane) takeLoan(dst []byte, i uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	loan := l.loans[i]
	copy(dst, loan)
	l.loans[i] = nil
	return loan != nil
}

func (l *lane) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.loans[:])
}

func (l *lane) wake(side int) {
	if b := l.bells[side].Load(); b != nil {
		select {
		case *b <- struct{}{}:
		default:
		}
	}
}

func (l *lane) wakeBoth() {
	if l != nil {
		l.wake(sender)
		l.wake(receiver)
	}
}
