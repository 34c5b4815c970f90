package dep

import "sync/atomic"

// collect appends to g.predecessors the pending ops that the op numbered seq must follow for one access.
func (g *Graph) collect(a Access, seq uint64) {
	v := a.Var()
	if !a.Mode().Writes() || len(v.readers) == 0 {
		g.collectOne(v.writer, seq)
		return
	}
	for _, h := range v.readers {
		g.collectOne(h, seq)
	}
}

func (g *Graph) collectOne(h Handle, seq uint64) {
	if p := g.pendingSlot(h); p != nil && p.latestSuccessor != seq {
		p.latestSuccessor = seq
		g.predecessors = append(g.predecessors, p)
	}
}

// linkAll makes n a successor of predecessors, which n.waits counts already. It tells whether that leaves n ready,
// because they have all ended meanwhile.
func (g *Graph) linkAll(n *Node, predecessors []*slot) (ready bool) {
	var ended int32
	for _, p := range predecessors {
		if !g.link(p, n) {
			ended++
		}
	}
	return ended > 0 && atomic.AddInt32(&n.waits, -ended) == 0
}

// link makes n a successor of the op in p, unless that has ended.
func (g *Graph) link(p *slot, n *Node) bool {
	s := atomic.LoadUint32(&p.node.state)
	if s&pendingBit == 0 {
		return false
	}
	count := int(s >> countShift)
	var place **Node
	if count < inlineSuccessors {
		place = &p.node.first[count]
	} else {
		place = g.placeInChunk(p, count-inlineSuccessors)
	}
	*place = n
	// Only the holder of the lock adds to state, so a failure means that the op has ended.
	if atomic.CompareAndSwapUint32(&p.node.state, s, s+1<<countShift) {
		return true
	}
	*place = nil
	return false
}

// placeInChunk returns the place for the i-th successor that does not fit in p's node itself.
func (g *Graph) placeInChunk(p *slot, i int) **Node {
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
