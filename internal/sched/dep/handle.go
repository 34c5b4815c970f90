package dep

import "iter"

// Handle names one run of an op, however often its node is reused. The zero value names none.
//
// It holds no pointer. A variable may keep it for ever, and still keeps neither the node nor a recording alive.
type Handle struct {
	// Seq is the op's place in push order, from 1.
	Seq   uint64
	slot  int32
	batch int32 // 0 for the graph's own slots, or one more than an index in Graph.batches
}

// nodeSlot is what pushers know of a node. It is apart from the node, which workers write, so a pusher learns from its own
// cache that a node has been reused.
type nodeSlot struct {
	node      *Node
	seq       uint64 // of the node's latest op, or 0 once a pusher has seen that end
	seenBy    uint64 // the last op to look at it, which may find it through several variables
	lastChunk *chunk
}

// Pending returns the node of the op that h names, or nil if that has ended.
func (g *Graph) Pending(h Handle) *Node {
	s := g.slotOf(h)
	if s == nil {
		s = g.straggler(h)
	}
	if s != nil && s.node.pending() {
		return s.node
	}
	return nil
}

// slotOf returns nil if it can tell from the slots alone that the op has ended or is a straggler. It leaves those to its
// callers, so that it can be inlined.
func (g *Graph) slotOf(h Handle) *nodeSlot {
	slots := g.slots
	if h.batch != 0 {
		if int(h.batch) > len(g.batches) {
			return nil
		}
		b := g.batches[h.batch-1].Load()
		if b == nil {
			return nil
		}
		slots = b.exits
	}
	if int(h.slot) < len(slots) && slots[h.slot].seq == h.Seq {
		return &slots[h.slot]
	}
	return nil
}

// Register gives a new node its slot, with which it can be started any number of times.
func (g *Graph) Register(n *Node) (index int32) {
	g.slots = append(g.slots, nodeSlot{node: n})
	return int32(len(g.slots) - 1)
}

// Registered tells whether n still has that slot, which Trim may have taken.
func (g *Graph) Registered(n *Node, index int32) bool {
	return int(index) < len(g.slots) && g.slots[index].node == n
}

// NodeSlots counts the registered nodes.
func (g *Graph) NodeSlots() int { return len(g.slots) }

// PendingNodes yields the registered nodes and the stragglers whose ops have not ended.
func (g *Graph) PendingNodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for i := range g.slots {
			if n := g.slots[i].node; n.pending() && !yield(n) {
				return
			}
		}
		for _, s := range g.stragglers {
			if s.node.pending() && !yield(s.node) {
				return
			}
		}
	}
}
