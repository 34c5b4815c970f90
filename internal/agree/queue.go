package agree

import "container/heap"

// priorityQueue gives out the highest priority first, and the oldest among equals. The zero value is empty.
//
// Most programs give no priorities, so items of priority 0 bypass the heap.
type priorityQueue[E any] struct {
	plain    []E
	taken    int // from the front of plain
	ranked   rankedHeap[E]
	arrivals int
}

func (q *priorityQueue[E]) len() int { return len(q.plain) - q.taken + len(q.ranked) }

func (q *priorityQueue[E]) push(item E, priority int) {
	if priority == 0 {
		q.plain = append(q.plain, item)
		return
	}
	q.arrivals++
	q.ranked = append(q.ranked, rankedItem[E]{item, priority, q.arrivals})
	heap.Fix(&q.ranked, len(q.ranked)-1)
}

func (q *priorityQueue[E]) plainIsNext() bool {
	return len(q.ranked) == 0 || (q.ranked[0].priority < 0 && q.taken < len(q.plain))
}

// peek returns the next item of a queue that is not empty.
func (q *priorityQueue[E]) peek() E {
	if q.plainIsNext() {
		return q.plain[q.taken]
	}
	return q.ranked[0].item
}

// drop removes the item that peek returns.
func (q *priorityQueue[E]) drop() {
	if !q.plainIsNext() {
		heap.Pop(&q.ranked)
		return
	}
	q.taken++
	if 2*q.taken >= len(q.plain) {
		left := copy(q.plain, q.plain[q.taken:])
		clear(q.plain[left:])
		q.plain, q.taken = q.plain[:left], 0
	}
}

type rankedItem[E any] struct {
	item              E
	priority, arrival int
}

// rankedHeap passes no item through Push and Pop, since an item that becomes an interface costs an allocation.
type rankedHeap[E any] []rankedItem[E]

func (h *rankedHeap[E]) Len() int { return len(*h) }

func (h *rankedHeap[E]) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	return a.priority > b.priority || (a.priority == b.priority && a.arrival < b.arrival)
}

func (h *rankedHeap[E]) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (*rankedHeap[E]) Push(any) { panic("agree: append to the heap, and call heap.Fix") }

func (h *rankedHeap[E]) Pop() any {
	last := len(*h) - 1
	(*h)[last] = rankedItem[E]{}
	*h = (*h)[:last]
	return nil
}
