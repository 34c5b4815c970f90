package dep

import (
	"sync/atomic"
	"unsafe"
)

// collect appends to g.predecessors the pending ops that the op numbered seq must follow for some accesses.
func (g *Graph) collect(accesses []Access, seq uint64) {
	for _, a := range accesses {
		v := a.Var()
		earlier := v.readers
		if !a.Mode().Writes() || len(earlier) == 0 {
			earlier = unsafe.Slice(&v.writer, 1)
		}
		for _, h := range earlier {
			s := g.slotOf(h)
			if s == nil {
				s = g.straggler(h)
			}
			// The node itself is read last, since its cache line may have to come from a worker.
			if s != nil && s.seenBy != seq {
				s.seenBy = seq
				if s.node.pending() {
					g.predecessors = append(g.predecessors, s)
				} else {
					s.seq = 0
				}
			}
		}
	}
}

// linkAll makes n a successor of predecessors, which n.predecessorsLeft counts already. It tells whether that leaves n ready,
// because they have all ended meanwhile.
func (g *Graph) linkAll(n *Node, predecessors []*nodeSlot) (ready bool) {
	var ended int32
	for _, p := range predecessors {
		s := atomic.LoadUint32(&p.node.state)
		if s&pendingBit == 0 {
			ended++
			continue
		}
		var place **Node
		if count := int(s >> countShift); count < inlineSuccessors {
			place = &p.node.first[count]
		} else {
			place = g.placeInChunk(p, count-inlineSuccessors)
		}
		*place = n
		// Only the holder of the lock adds to state, so a failure means that the op has ended.
		if !atomic.CompareAndSwapUint32(&p.node.state, s, s+1<<countShift) {
			*place = nil
			ended++
		}
	}
	return ended > 0 && atomic.AddInt32(&n.predecessorsLeft, -ended) == 0
}

// placeInChunk returns the place for the i-th successor that does not fit in p's node itself.
func (g *Graph) placeInChunk(p *nodeSlot, i int) **Node {
	if i%chunkSuccessors == 0 {
		c, ok := g.chunks.Get().(*chunk)
		if !ok {
			c = new(chunk)
		}
		if i == 0 {
			p.node.more = c
		} else {
			p.lastChunk.next = c
		}
		p.lastChunk = c
	}
	return &p.lastChunk.nodes[i%chunkSuccessors]
}
