package dep

import (
	"sync"
	"sync/atomic"
)

// Graph is the push order of one engine. Unless a method says otherwise, it needs the lock.
type Graph struct {
	sync.Mutex
	pushed  uint64
	preds   []*Node // scratch for Join
	spare   *chunk
	id      uint64
	retired bool
	// KeepReaders is how many readers of a variable are remembered even after they have ended, for Predecessors.
	KeepReaders int
	// PushAssignment pushes the op that [Var.Assign] needs. The engine sets it, and it is called without the lock.
	PushAssignment func(name string, v *Var, write func())
}

var graphs atomic.Uint64

// Init prepares a new graph. It needs no lock.
func (g *Graph) Init() { g.id = graphs.Add(1) }

// Retire lets other graphs take over the variables that this one no longer uses.
func (g *Graph) Retire() { g.retired = true }

// Pushed counts the nodes started.
func (g *Graph) Pushed() uint64 { return g.pushed }

// Owns tells whether v belongs to g.
func (g *Graph) Owns(v *Var) bool { return v.owner.Load() == g }

// Claim tells whether v belongs to g, and takes it if it belongs to no graph.
func (g *Graph) Claim(v *Var) bool {
	return g.Owns(v) || v.owner.CompareAndSwap(nil, g)
}

// Start gives n, which is new or has ended, the next place in push order.
func (g *Graph) Start(n *Node) {
	if n.more != nil {
		n.last.next, g.spare = g.spare, n.more
		n.more, n.last = nil, nil
	}
	g.pushed++
	n.seq = g.pushed
	n.parity ^= parityBit
}

// Add puts a, whose variable g has claimed, in a node's list. A variable that is there already has its modes merged.
func (g *Graph) Add(list []Access, a Access) []Access {
	v := a.Var()
	if int(v.slot) < len(list) && list[v.slot].Var() == v {
		list[v.slot] = NewAccess(v, list[v.slot].Mode().merge(a.Mode()))
		return list
	}
	v.slot = int32(len(list))
	return append(list, a)
}

// Predecessors returns the sequence numbers of the ops that a node with this list would follow, ended or not.
// A number may appear more than once.
func (g *Graph) Predecessors(list []Access) []uint64 {
	var seqs []uint64
	for _, a := range list {
		v := a.Var()
		if v.writer.Node != nil {
			seqs = append(seqs, v.writer.Seq)
		}
		if a.Mode().Writes() {
			for _, h := range v.readers {
				seqs = append(seqs, h.Seq)
			}
		}
	}
	return seqs
}

// Join orders n after the earlier users of its variables, and tells whether it is ready now. If it is not, it belongs
// to the predecessor that ends last, and may be running before Join returns.
//
// It turns a write to a variable that is spent into an Overwrite, in list itself.
func (g *Graph) Join(n *Node, list []Access) (ready bool) {
	self := n.Handle()
	preds := g.preds[:0]
	for i, a := range list {
		v := a.Var()
		if (!a.Mode().Writes() || len(v.readers) == 0) && v.writer.Live() {
			preds = append(preds, v.writer.Node)
		}
		if !a.Mode().Writes() {
			if len(v.readers) == cap(v.readers) {
				v.makeRoom(g.KeepReaders)
			}
			v.readers = append(v.readers, self)
			continue
		}
		for _, h := range v.readers {
			if h.Live() {
				preds = append(preds, h.Node)
			}
		}
		v.writer, v.readers = self, v.readers[:0]
		if v.spent {
			v.spent = false
			list[i] = NewAccess(v, Overwrite)
		}
	}
	if cap(preds) != cap(g.preds) {
		g.preds = preds
	}

	n.sole = len(preds) == 1
	var edges int32
	for _, p := range preds {
		if g.link(p, n) {
			edges++
		}
	}
	return edges == 0 || (len(preds) > 1 && n.waits.Add(edges) == 0)
}

// link makes n a successor of p. It returns false if p has ended, or has n as a successor already.
func (g *Graph) link(p, n *Node) bool {
	s := p.state.Load()
	if s&parityBit == p.parity {
		return false
	}
	if count := int(s >> countShift); count < inlineSuccessors {
		if count > 0 && p.first[count-1] == n {
			return false
		}
		p.first[count] = n
	} else if !g.spill(p, n, count-inlineSuccessors) {
		return false
	}
	// Only the holder of the lock adds to state, so a failure means that p has ended.
	return p.state.CompareAndSwap(s, s+1<<countShift)
}

// spill stores n as the i-th successor that does not fit in p itself, unless it is p's latest successor.
func (g *Graph) spill(p, n *Node, i int) bool {
	latest := p.first[inlineSuccessors-1]
	if i > 0 {
		latest = p.last.nodes[(i-1)%chunkSuccessors]
	}
	if latest == n {
		return false
	}
	if i%chunkSuccessors == 0 {
		c := g.spare
		if c == nil {
			c = new(chunk)
		}
		g.spare = c.next
		if i == 0 {
			p.more = c
		} else {
			p.last.next = c
		}
		p.last = c
	}
	p.last.nodes[i%chunkSuccessors] = n
	return true
}
