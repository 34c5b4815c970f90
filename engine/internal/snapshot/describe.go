package snapshot

import (
	"fmt"

	"github.com/varflow/varflow/internal/sched/dep"
)

// namedOps bounds the length of a list. The ops beyond it are counted.
const namedOps = 10

// Holders describes the ops at the root of what g waits for.
func (s *Snapshot) Holders(g Goal) []string {
	needed := s.needed(g)
	roots := s.list(func(i int, op *Op) bool { return needed[i] && op.blocker == nil }, (*Op).state)

	// An op that is ready is held up by those that occupy its pool's workers.
	starved := map[string]bool{}
	for i := range s.Ops {
		if op := &s.Ops[i]; needed[i] && op.Queued {
			starved[op.Pool] = true
		}
	}
	occupiers := s.list(func(i int, op *Op) bool {
		return !needed[i] && op.started() && op.Kind == KeepsWorker && starved[op.Pool]
	}, (*Op).state)
	return append(roots, occupiers...)
}

// Started describes the ops that are under way.
func (s *Snapshot) Started() []string {
	return s.list(func(_ int, op *Op) bool { return op.started() }, (*Op).state)
}

// Ready describes the ops that wait only for a worker.
func (s *Snapshot) Ready() []string {
	return s.list(func(_ int, op *Op) bool { return op.Queued }, (*Op).state)
}

// Waiting describes the ops that wait for another, each with the earliest of those and the variable between them.
func (s *Snapshot) Waiting() []string {
	return s.list(func(_ int, op *Op) bool { return op.blocker != nil }, (*Op).wait)
}

func (s *Snapshot) list(chosen func(i int, op *Op) bool, describe func(*Op) string) []string {
	var lines []string
	more := 0
	for i := range s.Ops {
		switch op := &s.Ops[i]; {
		case !chosen(i, op):
		case len(lines) < namedOps:
			lines = append(lines, describe(op))
		default:
			more++
		}
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("%d more", more))
	}
	return lines
}

func (op *Op) started() bool { return op.blocker == nil && !op.Queued }

func (op *Op) String() string {
	if op.Site != nil {
		return fmt.Sprintf("op %q (%v)", op.Name, op.Site)
	}
	return fmt.Sprintf("op %q", op.Name)
}

func (op *Op) state() string {
	switch {
	case op.Queued:
		return fmt.Sprintf("%v (ready, in line for %s)", op, op.Pool)
	case op.Kind == Async:
		return fmt.Sprintf("%v (async, not done)", op)
	default:
		return fmt.Sprintf("%v (running)", op)
	}
}

func (op *Op) wait() string {
	held := map[*dep.Var]dep.Mode{}
	for _, a := range op.blocker.Accesses {
		held[a.Var()] = a.Mode()
	}
	for _, a := range op.Accesses {
		if mode, ok := held[a.Var()]; ok && (mode.Writes() || a.Mode().Writes()) {
			return fmt.Sprintf("%v waits for %v on %v", op, op.blocker, a.Var())
		}
	}
	return fmt.Sprintf("%v waits for %v", op, op.blocker)
}
