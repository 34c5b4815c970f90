package dep

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/invariant"
)

// Node is the place of one run of an op in the graph. It is reused for run after run.
//
// Two goroutines meet here with no lock between them: a pusher that adds a successor, and the finisher that ends the node.
//   - The pusher fills a successor's place before it raises the count in state. The finisher reads only the places that
//     were counted when it cleared state. So a pusher that loses the race has filled a place that nobody reads, and learns
//     from its failed compare-and-swap that the node has ended.
//   - predecessorsLeft is set to the number of predecessors before the first of them learns of the node. Each counts it
//     down, and the pusher does so for those that turn out to have ended. Whoever comes last owns the ready node.
//
// Both are accessed atomically, except by whoever has the node to itself. No pusher ever links to an inner op of a
// [Batch], which keeps a run's number in state instead.
type Node struct {
	state            uint32
	predecessorsLeft int32
	first            [inlineSuccessors]*Node
	more             *chunk
}

// The fields of Node.state.
const (
	pendingBit = 1
	watchedBit = 2
	countShift = 2
)

const (
	inlineSuccessors = 3
	chunkSuccessors  = 15 // with its link, a chunk fills two cache lines
)

// chunk holds successors that do not fit in the node itself.
type chunk struct {
	nodes [chunkSuccessors]*Node
	next  *chunk
}

func (n *Node) pending() bool { return atomic.LoadUint32(&n.state)&pendingBit != 0 }

// Watch makes TryEnd fail, so that the finisher takes its slow path. It returns false if the node has ended.
// It needs the graph's lock.
func (n *Node) Watch() bool {
	s := atomic.LoadUint32(&n.state)
	return s&pendingBit != 0 && atomic.CompareAndSwapUint32(&n.state, s, s|watchedBit)
}

// TryEnd ends the node and returns the number of its successors, unless it is watched.
func (n *Node) TryEnd() (successors int, ok bool) {
	for {
		s := atomic.LoadUint32(&n.state)
		invariant.Check(s&pendingBit != 0, "an op ends once")
		if s&watchedBit != 0 {
			return 0, false
		}
		if atomic.CompareAndSwapUint32(&n.state, s, 0) {
			return int(s >> countShift), true
		}
	}
}

// End ends the node, watched or not, and returns the number of its successors.
func (n *Node) End() (successors int) { return int(atomic.SwapUint32(&n.state, 0) >> countShift) }

// Arrive notes that one predecessor has ended, and tells whether it was the last. The last has nobody to tell, so it
// need not count, and a chain costs no atomic write.
func (n *Node) Arrive() bool {
	left := atomic.LoadInt32(&n.predecessorsLeft)
	invariant.Check(left > 0, "each predecessor arrives once")
	return left == 1 || atomic.AddInt32(&n.predecessorsLeft, -1) == 0
}

// ReleaseSuccessors counts down the successors of a node that has ended, in push order, and calls ready for each that
// has no other predecessor left. It empties their places, so that a free node keeps no other alive.
func (g *Graph) ReleaseSuccessors(n *Node, successors int, ready func(*Node)) {
	release := func(places []*Node) {
		for i, s := range places {
			places[i] = nil
			if s.Arrive() {
				ready(s)
			}
		}
	}
	release(n.first[:min(successors, inlineSuccessors)])
	for left := successors - inlineSuccessors; left > 0; left -= chunkSuccessors {
		c := n.more
		n.more = nil
		if left > chunkSuccessors {
			n.more, c.next = c.next, nil
		}
		release(c.nodes[:min(left, chunkSuccessors)])
		g.chunks.Put(c)
	}
}

// AppendSuccessors appends the node's successors so far to list. The caller must keep the node from ending.
func (n *Node) AppendSuccessors(list []*Node) []*Node {
	count := int(atomic.LoadUint32(&n.state) >> countShift)
	list = append(list, n.first[:min(count, inlineSuccessors)]...)
	c := n.more
	for left := count - inlineSuccessors; left > 0; left -= chunkSuccessors {
		list = append(list, c.nodes[:min(left, chunkSuccessors)]...)
		c = c.next
	}
	return list
}

// PrefetchSuccessors starts to fetch the first successors, and the line after each, so that they arrive from their
// pusher's core while the node's op runs.
func (n *Node) PrefetchSuccessors() {
	for _, s := range n.first[:min(atomic.LoadUint32(&n.state)>>countShift, inlineSuccessors)] {
		cpu.Prefetch(unsafe.Pointer(s))
	}
}
