package dep

import (
	"iter"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/cpu"
)

// Node is an op's place in the graph. It fills one cache line, and is reused for op after op.
//
// A node that has ended is reused at once, so a variable may still point at it. The sequence number in a [Handle]
// tells a live predecessor from a stranger; only pushers write it, and they read it under the same lock.
//
// Invariants:
//   - The node is live while the parity bit of state differs from parity. A pusher starts it by flipping parity, and
//     its finisher ends it by flipping the bit, so reuse needs no atomic store.
//   - A pusher fills a successor's slot before it raises the count in state. The finisher reads only the slots that
//     were counted when it flipped the bit, so a pusher that loses that race has written a slot that nobody reads.
//   - waits is zero between ops. Predecessors subtract one each and the pusher adds their number, in any order;
//     whoever brings it back to zero owns the ready node. With one predecessor, sole is set and nobody counts.
type Node struct {
	state  atomic.Uint32
	waits  atomic.Int32
	seq    uint64
	parity uint32
	sole   bool
	first  [inlineSuccessors]*Node
	more   *chunk
	last   *chunk
}

const (
	parityBit  = 1
	watchedBit = 2
	countShift = 2

	inlineSuccessors = 3
	chunkSuccessors  = 15 // with its link, a chunk fills two cache lines
)

type chunk struct {
	nodes [chunkSuccessors]*Node
	next  *chunk
}

// Handle names one op, however often its node is reused.
type Handle struct {
	Node *Node
	Seq  uint64
}

// Live tells whether the op has yet to end. It needs the graph's lock.
func (h Handle) Live() bool { return h.Node != nil && h.Node.seq == h.Seq && h.Node.Live() }

// Handle names the node's current op.
func (n *Node) Handle() Handle { return Handle{n, n.seq} }

// Seq is the op's place in push order, from 1.
func (n *Node) Seq() uint64 { return n.seq }

// Live tells whether the node's current op has yet to end. It needs the graph's lock.
func (n *Node) Live() bool { return n.state.Load()&parityBit != n.parity }

// Watch makes TryEnd fail, so that the finisher takes its slow path. It returns false if the node has ended.
// It needs the graph's lock.
func (n *Node) Watch() bool {
	s := n.state.Load()
	return s&parityBit != n.parity && n.state.CompareAndSwap(s, s|watchedBit)
}

// TryEnd ends the node and returns the number of its successors, unless it is watched.
func (n *Node) TryEnd() (successors int, ok bool) {
	for {
		s := n.state.Load()
		if s&watchedBit != 0 {
			return 0, false
		}
		if n.state.CompareAndSwap(s, ^s&parityBit) {
			return int(s >> countShift), true
		}
	}
}

// End ends the node, watched or not, and returns the number of its successors.
func (n *Node) End() (successors int) {
	return int(n.state.Swap(^n.state.Load()&parityBit) >> countShift)
}

// Count returns the number of successors so far, which is zero once the node has ended.
func (n *Node) Count() int { return int(n.state.Load() >> countShift) }

// Successors yields the first count successors, in push order.
func (n *Node) Successors(count int) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		slots := n.first[:]
		var c *chunk
		for i := 0; count > 0; i, count = i+1, count-1 {
			if i == len(slots) {
				if c == nil {
					c = n.more
				} else {
					c = c.next
				}
				slots, i = c.nodes[:], 0
			}
			if !yield(slots[i]) {
				return
			}
		}
	}
}

// Arrive notes that one predecessor has ended, and tells whether it was the last.
func (n *Node) Arrive() bool { return n.sole || n.waits.Add(-1) == 0 }

// PrefetchSuccessors starts to fetch the first successors, and the line after each, so that they arrive from their
// pusher's core while the node's op runs.
func (n *Node) PrefetchSuccessors() {
	for _, s := range n.first[:min(n.Count(), inlineSuccessors)] {
		cpu.Prefetch(unsafe.Pointer(s))
	}
}
