package agree

import "github.com/varflow/varflow/internal/base/runq"

// queue is first-in-first-out, and reuses its memory. The zero value is empty.
type queue[E any] struct {
	items []E
	taken int // from the front
}

func (q *queue[E]) empty() bool { return q.taken == len(q.items) }

func (q *queue[E]) push(item E) { q.items = append(q.items, item) }

// peek returns the next item of a queue that is not empty.
func (q *queue[E]) peek() E { return q.items[q.taken] }

// drop removes the item that peek returns.
func (q *queue[E]) drop() {
	q.taken++
	if 2*q.taken >= len(q.items) {
		left := copy(q.items, q.items[q.taken:])
		clear(q.items[left:])
		q.items, q.taken = q.items[:left], 0
	}
}

// priorityQueue is a queue that gives out the highest priority first, and the oldest among equals.
//
// Most programs give no priorities, so items of priority 0 bypass the heap.
type priorityQueue[E any] struct {
	plain  queue[*E]
	ranked runq.Heap[E]
}

func (q *priorityQueue[E]) empty() bool { return q.plain.empty() && q.ranked.Empty() }

func (q *priorityQueue[E]) push(item *E, priority int) {
	if priority == 0 {
		q.plain.push(item)
	} else {
		q.ranked.Push(item, int64(priority))
	}
}

func (q *priorityQueue[E]) plainIsNext() bool { return !q.plain.empty() && q.ranked.Top() < 0 }

func (q *priorityQueue[E]) peek() *E {
	if q.plainIsNext() {
		return q.plain.peek()
	}
	return q.ranked.Peek()
}

func (q *priorityQueue[E]) drop() {
	if q.plainIsNext() {
		q.plain.drop()
	} else {
		q.ranked.Pop(runq.Lowest)
	}
}
