package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
)

// A ring carries frames from one rank to another. A frame starts on a cache line with a mark, which is a word that gives
// its length, and a message is one frame or several. The receiver polls the place of the next mark, so a short message
// reaches it in the very line that announces it. That place must read 0 until then, and not what an earlier lap has left
// there, so the sender clears it before it writes the mark of the frame before.
//
// An end that is about to sleep sets asleep and then looks once more. The other end publishes its progress and then
// looks at asleep. Both use sequentially consistent atomics, so one of them sees the other.

// ringState is what both ends of a ring share beside its data. Each field has two cache lines to itself, since lines are
// fetched in pairs.
type ringState struct {
	released       atomic.Uint64 // the bytes that the receiver has done with
	_              [120]byte
	senderAsleep   atomic.Uint32
	_              [124]byte
	receiverAsleep atomic.Uint32
	_              [124]byte
}

// ring is this rank's end of a ring.
type ring struct {
	peer    int
	sending bool
	data    []byte // the ring, twice over, so that any frame is contiguous

	released           *atomic.Uint64
	asleep, peerAsleep *atomic.Uint32

	at    uint64 // where the next frame starts, counted over all laps
	limit uint64 // how far the sender may write, as of its last look at released

	bell    atomic.Pointer[chan struct{}] // of the call that sleeps here
	held    bool                          // during one pass of advance: an earlier message is unfinished
	mayLend bool                          // loans are allowed, and the receiver has not declined one
}

func (r *ring) init(peer int, sending bool, data []byte, state *ringState) {
	r.peer, r.sending, r.data, r.released = peer, sending, data, &state.released
	r.asleep, r.peerAsleep = &state.receiverAsleep, &state.senderAsleep
	if sending {
		r.asleep, r.peerAsleep = r.peerAsleep, r.asleep
	}
}

// mark is 0 where there is no frame yet. Otherwise it is the frame's length above two flags.
type mark uint64

const (
	markPresent  mark = 1 << iota
	markLast          // the frame ends its message
	markFlagBits = iota

	markBytes = 8
)

func (m mark) size() int { return int(m >> markFlagBits) }

// dataOffset puts data beside its mark if both fit in one line. Longer data starts on the next, where it is copied faster.
func dataOffset(size int) int {
	if size <= cpu.LineSize-markBytes {
		return markBytes
	}
	return cpu.LineSize
}

func wholeLines(size int) int { return (size + cpu.LineSize - 1) &^ (cpu.LineSize - 1) }

func frameBytes(size int) int { return wholeLines(dataOffset(size) + size) }

// ahead returns the ring's bytes from the next frame on.
func (r *ring) ahead() []byte { return r.data[r.at&uint64(len(r.data)/2-1):] }

func (r *ring) markAt(offset int) *uint64 { return (*uint64)(unsafe.Pointer(&r.ahead()[offset])) }

func (r *ring) nextMark() mark { return mark(atomic.LoadUint64(r.markAt(0))) }

// ready tells a sender whether there is room for a frame of this size, and a receiver whether any frame has come.
func (r *ring) ready(size int) bool {
	if !r.sending {
		return r.nextMark() != 0
	}
	end := r.at + uint64(frameBytes(size)+markBytes)
	if end > r.limit {
		r.limit = r.released.Load() + uint64(len(r.data)/2)
	}
	return end <= r.limit
}

// frame returns the data of the next frame, once the ring is ready for it.
func (r *ring) frame(size int) []byte { return r.ahead()[dataOffset(size):][:size] }

// publish hands the frame that the sender has filled to the receiver.
func (r *ring) publish(size int, last bool) {
	m := mark(size)<<markFlagBits | markPresent
	if last {
		m |= markLast
	}
	*r.markAt(frameBytes(size)) = 0
	atomic.StoreUint64(r.markAt(0), uint64(m))
	r.at += uint64(frameBytes(size))
}

// release gives the room of the frame that the receiver has read back to the sender.
func (r *ring) release(size int) {
	r.at += uint64(frameBytes(size))
	r.released.Store(r.at)
}

// prepare fetches the lines that the sender will write if its next frame has this size. The receiver has had them in
// its cache since the lap before, and taking them from it would otherwise delay that frame.
func (r *ring) prepare(size int) {
	const mostBytes = 5 << 10 // a long frame gains nothing, since its copy fetches ahead as fast
	if size <= mostBytes {
		cpu.PrefetchRange(r.ahead()[:frameBytes(size)+markBytes])
	}
}

// peerNeedsWaking is asked after publish or release. It says yes once for each sleep.
func (r *ring) peerNeedsWaking() bool { return r.peerAsleep.Load() != 0 && r.peerAsleep.Swap(0) != 0 }

func (r *ring) wake() {
	if bell := r.bell.Load(); bell != nil {
		select {
		case *bell <- struct{}{}:
		default:
		}
	}
}
