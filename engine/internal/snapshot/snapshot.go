package snapshot

import (
	"cmp"
	"slices"

	"github.com/varflow/varflow/engine/internal/callsite"
	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Op is a pending op.
type Op struct {
	Seq      uint64
	Name     string
	Site     *callsite.Site
	Kind     Kind
	Pool     string // as messages describe it
	Scope    *scopes.Scope
	Accesses []dep.Access
	// Successors are the sequence numbers of the ops that follow it directly.
	Successors []uint64
	// Queued says that it is ready, and has no worker.
	Queued bool
	// Caller is the goroutine of a Do whose function is running.
	Caller goroutine.ID

	blocker *Op // its earliest pending predecessor
}

// Kind is what an op keeps while it is under way.
type Kind uint8

const (
	// KeepsWorker is an op with a Run.
	KeepsWorker Kind = iota
	// Async is an op that frees its worker, and ends later.
	Async
	// Other is a Do, a Clear or a Free.
	Other
)

// Snapshot is the pending ops in push order. Ops go on ending while they are copied, so it is only good for messages,
// and for conclusions about ops that cannot end.
type Snapshot struct{ Ops []Op }

// New takes ops in any order.
func New(ops []Op) *Snapshot {
	slices.SortFunc(ops, func(a, b Op) int { return cmp.Compare(a.Seq, b.Seq) })
	s := &Snapshot{ops}
	for i := range slices.Backward(ops) {
		for _, seq := range ops[i].Successors {
			if j, ok := s.Find(seq); ok {
				ops[j].blocker = &ops[i]
			}
		}
	}
	return s
}

// Find returns the index of the op with a sequence number, if it is pending.
func (s *Snapshot) Find(seq uint64) (index int, ok bool) {
	low, high := 0, len(s.Ops) // slices.BinarySearchFunc would copy an Op for each comparison
	for low < high {
		if middle := (low + high) / 2; s.Ops[middle].Seq < seq {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(s.Ops) && s.Ops[low].Seq == seq
}

// Goal is what a wait waits for. One field is set.
type Goal struct {
	All   bool
	Scope *scopes.Scope
	// Writers are the ops that have to end.
	Writers []dep.Handle
	// Turn is a Do, whose turn has to come.
	Turn dep.Handle
}

// needed marks the ops that have to end before g is reached.
func (s *Snapshot) needed(g Goal) []bool {
	needed := make([]bool, len(s.Ops))
	for _, h := range g.Writers {
		if i, ok := s.Find(h.Seq); ok {
			needed[i] = true
		}
	}
	isNeeded := func(seq uint64) bool {
		i, ok := s.Find(seq)
		return seq == g.Turn.Seq || (ok && needed[i])
	}
	for i := range slices.Backward(s.Ops) {
		op := &s.Ops[i]
		inScope := g.Scope != nil && g.Scope.Contains(op.Scope)
		needed[i] = needed[i] || g.All || inScope || slices.ContainsFunc(op.Successors, isNeeded)
	}
	return needed
}
