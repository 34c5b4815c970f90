package scopes

import (
	"slices"
	"sync"
)

const (
	// longestWalk is how many scopes an op makes busy, at most, before it lists the last of them.
	longestWalk = 4
	// maxListed bounds the cost of asking whether a scope is idle.
	maxListed = 16
	// listedBit is set in the count of a scope that is listed, which therefore is not zero.
	listedBit = 1 << 62
)

// tree is what the scopes under one root share: a list of those that are busy but are not counted in their parents.
//
// An op that is alone in a deep scope would make every scope up to the root busy, and then idle again. It stops after a few,
// and lists the last of them here. So a scope is idle if its count is zero and no listed scope lies within it.
//
// A scope leaves the list when its ops have ended. If the list is full, the oldest is counted in its parent after all, which
// keeps the scopes around it busy for the ops that follow.
//
// The list and listedBit change only under mu. An op that pushes into another part of the tree and then ends therefore
// cannot slip past Blocker, which reads both a count and the list under it.
type tree struct {
	mu     sync.Mutex
	listed []*Scope // oldest first
}

// list takes a scope that an op has just made busy. It needs the graph's lock.
func (t *tree) list(s *Scope) {
	var oldest *Scope
	t.mu.Lock()
	if len(t.listed) == maxListed {
		oldest = t.listed[0]
		t.listed = slices.Delete(t.listed, 0, 1)
		for outer := oldest.parent; outer != nil && outer.busy.Add(1) == 1; {
			outer = outer.parent
		}
		// Its ops may all have ended by now, so the bit becomes a count, which leaves below as an op would.
		oldest.busy.Add(1 - listedBit)
	}
	s.busy.Add(listedBit)
	t.listed = append(t.listed, s)
	t.mu.Unlock()
	oldest.Leave()
}

// unlist makes a listed scope idle, unless an op has entered it meanwhile, and tells whether it has done so. The scopes
// around it may be idle already, so each gets the failures directly.
func (t *tree) unlist(s *Scope) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !s.busy.CompareAndSwap(listedBit, 0) {
		return false
	}
	t.listed = slices.DeleteFunc(t.listed, func(other *Scope) bool { return other == s })
	if s.hasForParent.Swap(false) {
		failures := s.forParent.Take()
		for outer := s.parent; outer != nil; outer = outer.parent {
			outer.failures.AddAll(failures)
		}
	}
	return true
}

// Blocker returns nil if no op within s is pending. Otherwise it returns s or a scope within it, that keeps s from being
// idle. A wait sleeps on the Idle of that one, and then asks again.
func (s *Scope) Blocker() *Scope {
	t := s.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Busy() {
		return s
	}
	if i := slices.IndexFunc(t.listed, s.Contains); i >= 0 {
		return t.listed[i]
	}
	return nil
}
