package engine

import (
	"fmt"
	"strings"

	"github.com/varflow/varflow/internal/dep"
)

// namedOps bounds the length of a message about pending ops.
const namedOps = 10

// gaveUp returns the error of a wait for g that ends for the given reason.
func (e *Engine) gaveUp(reason error, g goal) error {
	var holders []string
	find := func(s *snapshot) { holders = s.holders(g) }
	if g.all {
		find(e.snapshot())
	} else if !e.withSnapshot(find) {
		holders = e.nearest(g)
	}
	if len(holders) == 0 {
		return fmt.Errorf("wait gave up: %w", reason)
	}
	return fmt.Errorf("wait gave up: %w; held up by %s", reason, strings.Join(holders, ", "))
}

// holders describes the ops at the root of what g waits for.
func (s *snapshot) holders(g goal) []string {
	needed := s.needed(g)
	holders := s.list(func(i int) bool { return needed[i] && s.ops[i].blocker < 0 }, s.describeState)
	// An op that is ready is held up by those that occupy its pool's workers.
	starved := map[string]bool{}
	for i, op := range s.ops {
		if needed[i] && op.queued {
			starved[op.pool] = true
		}
	}
	return append(holders, s.list(func(i int) bool {
		op := &s.ops[i]
		return !needed[i] && op.started() && op.kind == kindRun && starved[op.pool]
	}, s.describeState)...)
}

func (s *snapshot) describeRunning() string {
	running := s.list(func(i int) bool { return s.ops[i].started() }, s.describeState)
	if len(running) == 0 {
		return "no op is running"
	}
	return "still running: " + strings.Join(running, ", ")
}

// list describes the first few of the chosen ops, and counts the rest.
func (s *snapshot) list(chosen func(i int) bool, describe func(*pendingOp) string) []string {
	var lines []string
	more := 0
	for i := range s.ops {
		switch {
		case !chosen(i):
		case len(lines) < namedOps:
			lines = append(lines, describe(&s.ops[i]))
		default:
			more++
		}
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("%d more", more))
	}
	return lines
}

func (op *pendingOp) started() bool { return op.blocker < 0 && !op.queued }

func (op *pendingOp) String() string {
	if op.site != nil {
		return fmt.Sprintf("op %q (%v)", op.name, op.site)
	}
	return fmt.Sprintf("op %q", op.name)
}

func (s *snapshot) describeState(op *pendingOp) string {
	switch {
	case op.queued:
		return fmt.Sprintf("%v (ready, in line for %s)", op, describePool(op.pool))
	case op.kind == kindAsync:
		return fmt.Sprintf("%v (async, not done)", op)
	default:
		return fmt.Sprintf("%v (running)", op)
	}
}

func (s *snapshot) describeWait(op *pendingOp) string {
	blocker := &s.ops[op.blocker]
	held := map[*dep.Var]dep.Mode{}
	for _, a := range s.accesses(blocker) {
		held[a.Var()] = a.Mode()
	}
	for _, a := range s.accesses(op) {
		if mode, ok := held[a.Var()]; ok && (mode.Writes() || a.Mode().Writes()) {
			return fmt.Sprintf("%v waits for %v on %v", op, blocker, a.Var())
		}
	}
	return fmt.Sprintf("%v waits for %v", op, blocker)
}
