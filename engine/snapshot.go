package engine

import (
	"cmp"
	"slices"

	"github.com/varflow/varflow/internal/dep"
)

// pendingOp is a copy of what diagnostics need from a record.
type pendingOp struct {
	record     *record
	seq        uint64
	name       string
	site       *site
	kind       kind
	pool       string
	scope      *Scope
	successors []uint64
	blocker    int // the index of its earliest pending predecessor, or -1
	queued     bool
}

// snapshot is the pending ops in push order. Ops go on ending while it is taken, so it is only for messages, and for
// conclusions about ops that cannot end. It costs the pushers a walk over all records, and the workers nothing.
type snapshot struct {
	engine *Engine
	ops    []pendingOp
}

func (e *Engine) snapshot() *snapshot {
	s := &snapshot{engine: e}
	queued := e.queued()
	e.graph.Lock()
	for r := range e.records.live {
		op := pendingOp{
			record: r, seq: r.Seq(), name: r.name, site: r.site, kind: r.kind, pool: e.pools[r.pool].name,
			scope: r.scope.Load(), blocker: -1, queued: queued[r],
		}
		for n := range r.Successors(r.Count()) {
			op.successors = append(op.successors, n.Seq())
		}
		s.ops = append(s.ops, op)
	}
	e.graph.Unlock()

	slices.SortFunc(s.ops, func(a, b pendingOp) int { return cmp.Compare(a.seq, b.seq) })
	for i := range slices.Backward(s.ops) {
		for _, seq := range s.ops[i].successors {
			if j, ok := s.find(seq); ok {
				s.ops[j].blocker = i
			}
		}
	}
	return s
}

// queued returns the ops that are ready and have no worker.
func (e *Engine) queued() map[*record]bool {
	var records []*record
	for _, p := range e.pools {
		records = append(records, p.ranked.Snapshot()...)
		for q := range p.rings {
			records = append(records, q.Snapshot()...)
		}
	}
	if e.serial != nil {
		records = append(records, e.serial.ready.Snapshot()...)
	}
	set := make(map[*record]bool, len(records))
	for _, r := range records {
		set[r] = true
	}
	return set
}

func (s *snapshot) find(seq uint64) (int, bool) {
	return slices.BinarySearchFunc(s.ops, seq, func(op pendingOp, seq uint64) int { return cmp.Compare(op.seq, seq) })
}

// goal is what a wait waits for. One field is set.
type goal struct {
	all     bool
	scope   *Scope
	watches []watch
	do      dep.Handle // a Do, which waits for its turn and not for its end
}

// needed marks the ops that have to end before g is reached.
func (s *snapshot) needed(g goal) []bool {
	needed := make([]bool, len(s.ops))
	for i := range g.watches {
		if j, ok := s.find(g.watches[i].seq); ok {
			needed[j] = true
		}
	}
	for i, op := range slices.Backward(s.ops) {
		needed[i] = needed[i] || g.all || g.scope.contains(op.scope) ||
			slices.ContainsFunc(op.successors, func(seq uint64) bool {
				j, ok := s.find(seq)
				return seq == g.do.Seq || (ok && needed[j])
			})
	}
	return needed
}

// accesses returns the accesses of an op, or nil if it has ended.
func (s *snapshot) accesses(op *pendingOp) []dep.Access {
	s.engine.graph.Lock()
	defer s.engine.graph.Unlock()
	r := op.record
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Seq() != op.seq || !r.Watch() {
		return nil
	}
	return slices.Clone(r.accesses())
}
