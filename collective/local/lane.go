package local

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
)

const (
	// A sender may be ahead by as many messages as its lane has slots. Each time round it has to fetch the receiver's count
	// from the other core, so a small group, which has few lanes, gets more.
	fewSlots, manySlots = 4, 16
	smallGroup          = 8
	// copiedBytes is the longest message of Exchange that is buffered. A longer one is lent until the receiver has copied it.
	copiedBytes = 96
)

// lane carries messages from one rank to another, through a ring of slots.
//
// A side that is about to sleep leaves its bell in the lane and then looks once more. The other side makes progress
// and then looks for a bell. Both use sequentially consistent atomics, so one of them sees the other.
type lane struct {
	slots   []slot   // a power of two
	loans   [][]byte // one for each slot
	buffers [][]byte // one for each slot, for a message of ExchangeShort that is too long for it
	_       cpu.Pad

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

	mu sync.Mutex // held to use or revoke a loan
}

// slot fills two cache lines, so a short message arrives with the number that announces it.
type slot struct {
	number atomic.Uint64 // of the message in it, from 1
	size   int
	lent   bool
	_      [7]byte
	data   [copiedBytes]byte
	_      [8]byte
}

const (
	sender = iota
	receiver
)

type bell chan struct{}

func (w *world) lane(from, to int) *lane {
	p := &w.lanes[from*w.size+to]
	if p.Load() == nil {
		p.CompareAndSwap(nil, newLane(w.size))
	}
	return p.Load()
}

func newLane(ranks int) *lane {
	n := fewSlots
	if ranks <= smallGroup {
		n = manySlots
	}
	return &lane{slots: make([]slot, n), loans: make([][]byte, n), buffers: make([][]byte, n)}
}

// index finds the slot of the message that has count others before it.
func (l *lane) index(count uint64) int { return int(count) & (len(l.slots) - 1) }

// post queues data and returns its number, or 0 if the lane is full.
func (l *lane) post(data []byte, lend bool) uint64 {
	if l.full() {
		l.seenTaken = l.taken.Load()
		if l.full() {
			return 0
		}
	}
	i := l.index(l.sent)
	s := &l.slots[i]
	switch {
	case lend:
		l.loans[i] = data
	case len(data) > max(copiedBytes, len(l.buffers[i])):
		l.buffers[i] = make([]byte, 1<<bits.Len(uint(len(data))))
		fallthrough
	default:
		copy(l.slotData(i, len(data)), data)
	}
	s.size, s.lent = len(data), lend
	l.sent++
	s.number.Store(l.sent)
	l.wake(receiver)
	return l.sent
}

func (l *lane) full() bool { return l.sent-l.seenTaken == uint64(len(l.slots)) }

// slotData is where a message that is not lent is kept.
func (l *lane) slotData(i, size int) []byte {
	if size <= copiedBytes {
		return l.slots[i].data[:size]
	}
	return l.buffers[i][:size]
}

// prepare fetches the lines that the sender will write if its next message has this size. The receiver has had them in its
// cache since the last time round, and taking them from it would otherwise delay that message.
func (l *lane) prepare(size int) {
	i := l.index(l.sent)
	cpu.Prefetch(unsafe.Pointer(&l.slots[i]))
	if size > copiedBytes && size <= len(l.buffers[i]) {
		cpu.PrefetchRange(l.buffers[i][:size])
	}
}

func (l *lane) hasMessage() bool {
	next := l.taken.Load()
	return l.slots[l.index(next)].number.Load() == next+1
}

// take fills dst with the next message, which may be shorter if short is set, and tells whether there was one. A loan that
// has been revoked never arrives: its sender is about to abort or close.
func (l *lane) take(dst []byte, short bool) (bool, error) {
	if !l.hasMessage() {
		return false, nil
	}
	next := l.taken.Load()
	i := l.index(next)
	s := &l.slots[i]
	if s.size > len(dst) || (s.size < len(dst) && !short) {
		return false, fmt.Errorf("local: a message of %d bytes met a receive of %d", s.size, len(dst))
	}
	if !s.lent {
		copy(dst, l.slotData(i, s.size))
	} else if !l.takeLoan(dst, i) {
		return false, nil
	}
	l.taken.Store(next + 1)
	l.wake(sender)
	return true, nil
}

func (l *lane) takeLoan(dst []byte, i int) bool {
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
	clear(l.loans)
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
