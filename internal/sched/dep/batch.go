package dep

import (
	"iter"
	"sync/atomic"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/invariant"
)

// Batch is the state of one run of a [Plan], with a node for each op. It is reused for run after run.
//
// An exit is pending and ends as any node does, and may have successors from outside beside those of the plan. Any other
// node has no use for its state, and so keeps there the number of the last run in which it ended.
//
// The finisher of each node resets its counter, so starting a run costs nothing for inner ops. The run is over when its
// sinks, the ops with no successor in the plan, have ended, since every other op comes before one of them.
type Batch struct {
	plan  *Plan
	nodes []*Node
	exits []nodeSlot

	// Set for each run, under the graph's lock.
	firstSeq uint64
	run      uint32
	place    *atomic.Pointer[Batch] // in Graph.batches
	number   int32                  // of that place, as handles have it
	outside  []int32                // for each entry, how many ops from outside it follows

	_         cpu.Pad
	sinksLeft atomic.Int32
	_         cpu.Pad
}

// NewBatch returns a batch whose i-th op has the i-th of nodes, which are new.
func NewBatch(p *Plan, nodes []*Node) *Batch {
	b := &Batch{plan: p, nodes: nodes, exits: make([]nodeSlot, len(p.exits)), outside: make([]int32, len(p.entries))}
	for op, n := range nodes {
		n.predecessorsLeft = p.steps[op].predecessors
	}
	for exit, op := range p.exits {
		b.exits[exit].node = nodes[op]
	}
	return b
}

// Seq returns the place in push order of an op of the present run.
func (b *Batch) Seq(op int32) uint64 { return b.firstSeq + uint64(b.plan.positions[op]) }

// Nodes returns the node of each op.
func (b *Batch) Nodes() []*Node { return b.nodes }

// LastExit names an op that is likely to end late in the present run, unless none has a variable.
func (b *Batch) LastExit() Handle {
	if len(b.exits) == 0 {
		return Handle{}
	}
	return b.handle(b.plan.exits[len(b.exits)-1])
}

// handle is for an op that is an exit.
func (b *Batch) handle(op int32) Handle {
	return Handle{Seq: b.Seq(op), slot: b.plan.steps[op].exit, batch: b.number}
}

// StartBatch gives the ops of b, whose last run is over, the next places in push order.
func (g *Graph) StartBatch(b *Batch) {
	if invariant.Enabled {
		invariant.Check(b.sinksLeft.Load() == 0, "a batch is reused only after its run is over")
	}
	b.firstSeq = g.pushed + 1
	g.pushed += uint64(len(b.nodes))
	b.run++
	b.sinksLeft.Store(b.plan.sinks)
	for exit, op := range b.plan.exits {
		s := &b.exits[exit]
		s.seq = b.Seq(op)
		s.node.state = pendingBit
	}
	place := g.emptyBatchPlace()
	b.place, b.number = g.batches[place], int32(place+1)
	b.place.Store(b)
}

// emptyBatchPlace looks at only a few places before it adds one, so its cost is constant. Runs mostly end in the order
// in which they began, and then the first look succeeds.
func (g *Graph) emptyBatchPlace() int {
	const looks = 4
	for range min(looks, len(g.batches)) {
		g.nextBatch = (g.nextBatch + 1) % len(g.batches)
		if g.batches[g.nextBatch].Load() == nil {
			return g.nextBatch
		}
	}
	g.batches = append(g.batches, new(atomic.Pointer[Batch]))
	return len(g.batches) - 1
}

// JoinBatch is [Graph.Join] for the batch that has just been started. Before any of its ops can run, it calls overwrites
// for each that is the first to write a spent variable. It then calls ready for each op that is ready now.
func (g *Graph) JoinBatch(b *Batch, overwrites func(op int32, v *Var), ready func(op int32)) {
	p := b.plan

	// All counters are set before the first link is made, since from then on the batch's own ops may count them down.
	g.predecessors = g.predecessors[:0]
	for i, e := range p.entries {
		before := len(g.predecessors)
		g.collect(e.accesses, b.Seq(e.op))
		b.outside[i] = int32(len(g.predecessors) - before)
		if b.outside[i] > 0 {
			b.nodes[e.op].predecessorsLeft = p.steps[e.op].predecessors + b.outside[i]
		}
	}

	for i := range p.variables {
		if used := &p.variables[i]; used.v.spent && used.firstWriter != none {
			used.v.spent = false
			overwrites(used.firstWriter, used.v)
		}
		g.leaveExits(b, &p.variables[i])
	}

	predecessors := g.predecessors
	for i, e := range p.entries {
		own := predecessors[:b.outside[i]]
		predecessors = predecessors[len(own):]
		followsNothing := len(own) == 0 && p.steps[e.op].predecessors == 0
		if followsNothing || g.linkAll(b.nodes[e.op], own) {
			ready(e.op)
		}
	}
}

// leaveExits leaves a variable as pushing the batch's ops one by one would.
func (g *Graph) leaveExits(b *Batch, used *planVar) {
	v := used.v
	if used.writer != none {
		if used.dataWriter != used.writer {
			v.NoteClearLocked(b.Seq(used.writer))
			if used.dataWriter != none {
				v.lastDataWrite = b.Seq(used.dataWriter)
			}
		}
		v.writer, v.readers = b.handle(used.writer), v.readers[:0]
	}
	for _, reader := range used.readers {
		g.addReader(v, b.handle(reader))
	}
}

// EndOp notes that an op has ended, and returns the ops of the plan that follow it. The caller must count each of them
// down, or call EndSink if there is none. If the op is an exit, the caller must end its node before either.
func (b *Batch) EndOp(op int32, n *Node) (successors []int32) {
	s := &b.plan.steps[op]
	n.predecessorsLeft = s.predecessors
	if s.exit == none {
		if invariant.Enabled {
			invariant.Check(n.state == b.run-1, "an op ends once in each run")
		}
		cpu.StoreRelease(&n.state, b.run)
	}
	return b.plan.Successors(op)
}

// EndSink notes that a sink has ended, and tells whether the run is over. The graph has then forgotten the batch.
func (b *Batch) EndSink() (over bool) {
	if b.sinksLeft.Add(-1) > 0 {
		return false
	}
	b.place.Store(nil)
	return true
}

// IsPending tells whether an op of the present run has yet to end. It needs the graph's lock.
func (b *Batch) IsPending(op int32) bool {
	if b.plan.IsExit(op) {
		return b.nodes[op].pending()
	}
	return atomic.LoadUint32(&b.nodes[op].state) != b.run
}

// PendingBatches yields the batches whose runs are not over.
func (g *Graph) PendingBatches() iter.Seq[*Batch] {
	return func(yield func(*Batch) bool) {
		for _, place := range g.batches {
			if b := place.Load(); b != nil && !yield(b) {
				return
			}
		}
	}
}

// WalksAtMost tells whether the pending ops can be found among n node slots and n nodes of batches.
func (g *Graph) WalksAtMost(n int) bool {
	if len(g.slots) > n || len(g.batches) > n {
		return false
	}
	for b := range g.PendingBatches() {
		n -= len(b.nodes)
	}
	return n >= 0
}

// Idle tells whether every node has ended, and every batch.
func (g *Graph) Idle() bool {
	for range g.PendingBatches() {
		return false
	}
	for range g.PendingNodes() {
		return false
	}
	return true
}
