package runq

import (
	"math"
	"sync"
	"sync/atomic"
)

// Heap is a priority queue for any number of goroutines: highest first, and oldest first among equals.
// The zero value is empty. Its size and top priority can be read without the lock.
//
// It does not use container/heap, whose interface costs an allocation for each item.
type Heap[T any] struct {
	// top is the highest priority with its sign bit flipped, so that the zero value is the lowest.
	top     atomic.Int64
	filled  atomic.Bool
	mu      sync.Mutex
	entries []entry[T]
	arrived uint64
}

type entry[T any] struct {
	priority int64
	arrival  uint64
	item     *T
}

func (e *entry[T]) before(other *entry[T]) bool {
	return e.priority > other.priority || (e.priority == other.priority && e.arrival < other.arrival)
}

// Lowest is the priority of an empty heap's top.
const Lowest = math.MinInt64

// Top returns the highest priority in the heap, or Lowest.
func (h *Heap[T]) Top() int64 { return h.top.Load() ^ Lowest }

// Empty tells whether the heap has no item.
func (h *Heap[T]) Empty() bool { return !h.filled.Load() }

// Len returns the number of items.
func (h *Heap[T]) Len() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.entries)
}

// Push adds x.
func (h *Heap[T]) Push(x *T, priority int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.insert(x, priority)
	h.publish()
}

// Prioritized is an item with its priority.
type Prioritized[T any] struct {
	Item     *T
	Priority int64
}

// PushAll adds items in one step.
func (h *Heap[T]) PushAll(items []Prioritized[T]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, x := range items {
		h.insert(x.Item, x.Priority)
	}
	h.publish()
}

func (h *Heap[T]) insert(x *T, priority int64) {
	h.arrived++
	e := entry[T]{priority, h.arrived, x}
	i := len(h.entries)
	h.entries = append(h.entries, e)
	for ; i > 0 && e.before(&h.entries[(i-1)/2]); i = (i - 1) / 2 {
		h.entries[i] = h.entries[(i-1)/2]
	}
	h.entries[i] = e
}

// Peek returns the first item without removing it, or nil.
func (h *Heap[T]) Peek() *T {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.entries) == 0 {
		return nil
	}
	return h.entries[0].item
}

// Pop removes the first item if its priority is at least floor, or returns nil.
func (h *Heap[T]) Pop(floor int64) *T {
	if h.Top() < floor || h.Empty() {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	n := len(h.entries) - 1
	if n < 0 || h.entries[0].priority < floor {
		return nil
	}
	first, moved := h.entries[0].item, h.entries[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && h.entries[child+1].before(&h.entries[child]) {
			child++
		}
		if !h.entries[child].before(&moved) {
			break
		}
		h.entries[i], i = h.entries[child], child
	}
	h.entries[i] = moved
	h.entries[n] = entry[T]{}
	h.entries = h.entries[:n]
	h.publish()
	return first
}

// Trim gives back the memory of a heap that has been large and is mostly empty.
func (h *Heap[T]) Trim() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cap(h.entries) > max(keptItems, 4*len(h.entries)) {
		h.entries = append([]entry[T](nil), h.entries...)
	}
}

// Snapshot returns the items in no particular order, without removing them.
func (h *Heap[T]) Snapshot() []*T {
	h.mu.Lock()
	defer h.mu.Unlock()
	items := make([]*T, len(h.entries))
	for i, e := range h.entries {
		items[i] = e.item
	}
	return items
}

// publish stores only what has changed, since every worker of a pool reads these fields for every op.
func (h *Heap[T]) publish() {
	var top int64
	filled := len(h.entries) > 0
	if filled {
		top = h.entries[0].priority ^ Lowest
	}
	if h.top.Load() != top {
		h.top.Store(top)
	}
	if h.filled.Load() != filled {
		h.filled.Store(filled)
	}
}
