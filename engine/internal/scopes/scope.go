package scopes

import (
	"cmp"
	"sync/atomic"

	"github.com/varflow/varflow/engine/internal/ledger"
	"github.com/varflow/varflow/engine/internal/wake"
	"github.com/varflow/varflow/internal/base/invariant"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Scope is one node of a tree of scopes.
//
// An op is counted only in its own scope, and a scope that has a count is counted once in its parent. So an op reaches
// an outer scope only if it is the first or the last of all within. Failures move outwards the same way: a scope hands
// them to its parent when its count returns to zero, which is before any wait for the parent can end.
//
// That leaves one costly case, an op that is alone in a deep scope. The [tree] deals with it.
type Scope struct {
	parent *Scope
	depth  int
	jump   *Scope // an ancestor, chosen so that any other is a logarithmic number of jumps and steps away
	tree   *tree

	busy atomic.Int64 // its own pending ops, its children that are busy and not listed, and listedBit
	// Idle fires when the count returns to zero.
	Idle wake.Signal

	failures     ledger.List // for its own Wait
	forParent    ledger.List
	hasForParent atomic.Bool

	sample sample
}

// New returns a scope inside parent, which may be nil.
func New(parent *Scope) *Scope {
	if parent == nil {
		root := &struct {
			scope Scope
			tree  tree
		}{}
		root.scope.jump, root.scope.tree = &root.scope, &root.tree
		return &root.scope
	}
	s := &Scope{parent: parent, depth: parent.depth + 1, jump: parent, tree: parent.tree}
	// Two jumps of the same length merge into one, as the digits of a skew-binary number do.
	if j := parent.jump; parent.depth-j.depth == j.depth-j.jump.depth {
		s.jump = j.jump
	}
	return s
}

// Parent returns the scope around s, or nil.
func (s *Scope) Parent() *Scope { return s.parent }

// Contains tells whether inner, which may be nil, is s or lies within it.
func (s *Scope) Contains(inner *Scope) bool {
	for inner != nil && inner.depth > s.depth {
		if inner.jump.depth >= s.depth {
			inner = inner.jump
		} else {
			inner = inner.parent
		}
	}
	return inner == s
}

// Enter counts in an op of g, or a whole replay. It needs g's lock, so no two calls overlap.
func (s *Scope) Enter(g *dep.Graph, op dep.Handle) {
	for walked := 1; ; walked++ {
		s.sample.add(g, op)
		if s.busy.Add(1) > 1 || s.parent == nil {
			return
		}
		if walked == longestWalk {
			s.tree.list(s)
			return
		}
		s = s.parent
	}
}

// Leave undoes Enter, and tells whether that woke a goroutine that was asleep. s may be nil.
func (s *Scope) Leave() (woke bool) {
	for ; s != nil; s = s.parent {
		busy := s.busy.Add(-1)
		invariant.Check(busy >= 0, "an op leaves its scope once")
		if busy == listedBit {
			return (s.tree.unlist(s) && s.fireIdle()) || woke
		}
		if busy > 0 {
			break
		}
		s.handFailuresOut()
		woke = s.fireIdle() || woke
	}
	return woke
}

func (s *Scope) fireIdle() (woke bool) { return s.Idle.Armed() && s.Idle.Fire() }

// Busy tells whether Idle is yet to fire. A scope that is not busy may still have a [Scope.Blocker].
func (s *Scope) Busy() bool { return s.busy.Load() > 0 }

// Note records the failure of an op that has yet to leave s. Either may be nil.
func (s *Scope) Note(f *dep.Failure) {
	if s == nil || f == nil {
		return
	}
	s.failures.Add(f)
	if s.parent != nil {
		s.forParent.Add(f)
		s.hasForParent.Store(true)
	}
}

func (s *Scope) handFailuresOut() {
	if !s.hasForParent.Load() || !s.hasForParent.Swap(false) {
		return
	}
	failures := s.forParent.Take()
	parent := s.parent
	parent.failures.AddAll(failures)
	if parent.parent != nil {
		parent.forParent.AddAll(failures)
		parent.hasForParent.Store(true)
	}
}

// TakeFailures returns those noted since the last call. Once s has had no Blocker, those of inner scopes are among them.
func (s *Scope) TakeFailures() ledger.Failures { return s.failures.Take() }

// Sample returns some of the ops that were entered within s, in push order. It needs the graph's lock.
func (s *Scope) Sample() []dep.Handle { return cmp.Or(s.Blocker(), s).sample }
