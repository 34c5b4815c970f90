package dep

import (
	"sync"
	"sync/atomic"
	"weak"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/invariant"
)

// Graph is the push order of one engine. Its mutex is the engine's push lock, and unless a method says otherwise, it
// needs that lock.
type Graph struct {
	sync.Mutex
	pushed       uint64
	slots        []nodeSlot
	batches      []*atomic.Pointer[Batch] // the replays that are under way, and empty places
	nextBatch    int                      // where the search for an empty place begins
	predecessors []*nodeSlot              // scratch for joining
	muchRead     []weak.Pointer[Var]
	// stragglers are the slots that Trim has taken while their ops were pending. All their numbers are below stragglersBelow.
	stragglers      map[uint64]*nodeSlot
	stragglersBelow uint64
	retired         bool
	// KeepReaders is how many readers of a variable are remembered even after they have ended, for Predecessors.
	KeepReaders int
	// Adopted, if set, is told of each variable that the graph takes, and the number of the first op that may use it.
	Adopted func(v *Var, firstUse uint64)
	_       cpu.Pad

	// Workers use these, with no lock.
	id         uint64
	failedVars atomic.Int64 // variables that hold a failure
	// chunks is the graph's own, because a pusher that has lost the race with a finisher may still write to a chunk that
	// the finisher has put here. Only the lock keeps the next taker away until it is done.
	chunks sync.Pool
	// PushAssignment pushes the op that [Var.Assign] needs. The engine sets it, and it is called without the lock.
	PushAssignment func(name string, v *Var, write func())
	_              cpu.Pad
}

var graphs atomic.Uint64

// Init prepares a new graph. It needs no lock.
func (g *Graph) Init() { g.id = graphs.Add(1) }

// Retire lets other graphs take over the variables that this one no longer uses.
func (g *Graph) Retire() { g.retired = true }

// Pushed counts the ops started.
func (g *Graph) Pushed() uint64 { return g.pushed }

// HasFailures tells whether any variable may hold a failure. While none does, an op need not read its inputs' cache
// lines to find out. It needs no lock.
func (g *Graph) HasFailures() bool { return g.failedVars.Load() != 0 }

// Owns tells whether v belongs to g.
func (g *Graph) Owns(v *Var) bool { return v.owner.Load() == g }

// Claim tells whether v belongs to g, and takes it if it belongs to no graph.
func (g *Graph) Claim(v *Var) bool { return g.ClaimFor(v, g.pushed+1) }

// ClaimFor is Claim for the op numbered seq, which may have been started.
func (g *Graph) ClaimFor(v *Var, seq uint64) bool { return g.Owns(v) || g.adopt(v, seq) }

func (g *Graph) adopt(v *Var, firstUse uint64) bool {
	if !v.owner.CompareAndSwap(nil, g) {
		return false
	}
	if v.failure != nil {
		g.failedVars.Add(1)
	}
	if g.Adopted != nil {
		g.Adopted(v, firstUse)
	}
	return true
}

// Start gives the node in a slot, which is new or has ended, the next place in push order.
func (g *Graph) Start(index int32) Handle {
	s := &g.slots[index]
	if invariant.Enabled {
		invariant.Check(!s.node.pending(), "a node is reused only after its op has ended")
	}
	g.pushed++
	s.seq = g.pushed
	s.node.state = pendingBit
	return Handle{Seq: s.seq, slot: index}
}

// Add puts a, whose variable g has claimed, in an op's list. A variable that is there already has its modes merged.
func (g *Graph) Add(list []Access, a Access) []Access {
	v := a.Var()
	if int(v.place) < len(list) && list[v.place].Var() == v {
		list[v.place] = NewAccess(v, list[v.place].Mode().merge(a.Mode()))
		return list
	}
	v.place = int32(len(list))
	return append(list, a)
}

// Predecessors returns the sequence numbers of the ops that one with this list would follow, ended or not.
// A number may appear more than once.
func (g *Graph) Predecessors(list []Access) []uint64 {
	var seqs []uint64
	for _, a := range list {
		v := a.Var()
		if v.writer.Seq != 0 {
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

// Join orders the op that has just been started after the earlier users of its variables, and tells whether it is ready
// now. If it is not, it belongs to the predecessor that ends last, and may be running before Join returns.
//
// It turns a write to a variable that is spent into an Overwrite, in list itself.
func (g *Graph) Join(self Handle, list []Access) (ready bool) {
	g.predecessors = g.predecessors[:0]
	g.collect(list, self.Seq)
	for i, a := range list {
		v := a.Var()
		if !a.Mode().Writes() {
			g.addReader(v, self)
			continue
		}
		v.writer, v.readers = self, v.readers[:0]
		if v.spent {
			v.spent = false
			list[i] = NewAccess(v, Overwrite)
		}
	}
	if len(g.predecessors) == 0 {
		return true
	}
	n := g.slots[self.slot].node
	n.predecessorsLeft = int32(len(g.predecessors))
	return g.linkAll(n, g.predecessors)
}
