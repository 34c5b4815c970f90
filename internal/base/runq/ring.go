package runq

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/race"
)

// Ring is a first-in-first-out queue for one producer and any number of consumers. It grows as needed and takes no
// lock. The zero value is empty. NodeSlots are cleared only by Trim, so it suits items that are pooled anyway.
//
// A consumer reads slots and then claims them by advancing head. If the producer has reused a slot in between, head
// has moved, so the claim fails and what was read is dropped. A grown buffer is published before the tail that needs
// it, and holds every item that was unclaimed.
type Ring[T any] struct {
	head atomic.Uint64
	_    cpu.Pad
	_    [0]atomic.Uint64 // aligns tail
	tail uint64
	buf  atomic.Pointer[[]unsafe.Pointer]
	_    cpu.Pad

	// The producer's own.
	slots  []unsafe.Pointer
	staged uint64 // the tail, with the items not yet published
	limit  uint64 // staged may reach this before head has to be read again
	_      cpu.Pad
}

const (
	firstRingSize = 256
	// keptItems is the room that a queue keeps when it is trimmed.
	keptItems = 4096
)

// Stage adds x, which consumers see after the next Publish. Only the producer may call it.
func (r *Ring[T]) Stage(x *T) {
	if r.staged == r.limit {
		r.makeRoom()
	}
	slot := &r.slots[r.staged&uint64(len(r.slots)-1)]
	if race.Enabled {
		atomic.StorePointer(slot, unsafe.Pointer(x)) // the detector cannot know that a stale read is dropped
	} else {
		*slot = unsafe.Pointer(x)
	}
	r.staged++
}

// Publish shows the staged items to consumers. Only the producer may call it.
func (r *Ring[T]) Publish() { atomic.StoreUint64(&r.tail, r.staged) }

// PublishBeforeFence is a cheaper Publish, for a producer whose next step is an atomic write anyway.
func (r *Ring[T]) PublishBeforeFence() { cpu.StoreRelease(&r.tail, r.staged) }

// Push is Stage and Publish.
func (r *Ring[T]) Push(x *T) {
	r.Stage(x)
	r.Publish()
}

func (r *Ring[T]) makeRoom() {
	head := r.head.Load()
	if size := uint64(len(r.slots)); r.staged-head == size {
		grown := make([]unsafe.Pointer, max(firstRingSize, 2*size))
		for i := head; i < r.staged; i++ {
			grown[i&uint64(len(grown)-1)] = r.slots[i&(size-1)]
		}
		r.slots = grown
		r.buf.Store(&grown)
	}
	r.limit = head + uint64(len(r.slots))
}

// Trim makes an empty ring forget the items that it has held, and give back its memory if it has been large.
// Only the producer may call it.
func (r *Ring[T]) Trim() {
	if r.head.Load() != r.staged {
		return
	}
	if len(r.slots) > keptItems {
		small := make([]unsafe.Pointer, firstRingSize)
		r.slots, r.limit = small, r.staged
		r.buf.Store(&small)
		return
	}
	for i := range r.slots {
		atomic.StorePointer(&r.slots[i], nil)
	}
}

// Len returns the number of published items.
func (r *Ring[T]) Len() int {
	head := r.head.Load()
	return int(atomic.LoadUint64(&r.tail) - head)
}

// Pop removes the oldest item, or returns nil.
func (r *Ring[T]) Pop() *T {
	for {
		head := r.head.Load()
		if head == atomic.LoadUint64(&r.tail) {
			return nil
		}
		slots := *r.buf.Load()
		x := atomic.LoadPointer(&slots[head&uint64(len(slots)-1)])
		if r.head.CompareAndSwap(head, head+1) {
			return (*T)(x)
		}
	}
}

// Take moves the oldest items to dst and returns their number: one share of the items in every shares, rounded up,
// or as many as fit.
func (r *Ring[T]) Take(dst []*T, shares int) int {
	for {
		head := r.head.Load()
		n := min((int(atomic.LoadUint64(&r.tail)-head)+shares-1)/shares, len(dst))
		if n == 0 {
			return 0
		}
		r.read(dst[:n], head)
		if r.head.CompareAndSwap(head, head+uint64(n)) {
			return n
		}
	}
}

// Snapshot returns the items without removing them.
func (r *Ring[T]) Snapshot() []*T {
	head := r.head.Load()
	items := make([]*T, atomic.LoadUint64(&r.tail)-head)
	if len(items) > 0 {
		r.read(items, head)
	}
	claimed := int(r.head.Load() - head)
	return items[min(claimed, len(items)):]
}

func (r *Ring[T]) read(dst []*T, from uint64) {
	slots := *r.buf.Load()
	for i := range dst {
		dst[i] = (*T)(atomic.LoadPointer(&slots[(from+uint64(i))&uint64(len(slots)-1)]))
	}
}
