package engine

import (
	"slices"
	"time"

	"github.com/varflow/varflow/internal/dep"
)

const (
	// freeSlabs is the size up to which an engine's snapshot is too cheap to ration.
	freeSlabs = 4
	// restFactor leaves a busy engine 98% of its time.
	restFactor = 50
	// longestRest keeps one snapshot that was descheduled from silencing the next for long.
	longestRest = 5 * time.Second
)

// budget rations the snapshots that waits take. Each reads every record under the push lock, so if each of a server's
// expired requests took one, the others would expire too. Its fields are under the push lock.
type budget struct {
	busy bool
	next time.Time
}

// withSnapshot calls use with a snapshot, unless the engine is large and has lately spent its time on another.
func (e *Engine) withSnapshot(use func(*snapshot)) (called bool) {
	b, start := &e.budget, time.Now()
	e.graph.Lock()
	rationed := len(e.records.slabs) > freeSlabs
	if rationed && (b.busy || start.Before(b.next)) {
		e.graph.Unlock()
		return false
	}
	b.busy = rationed
	e.graph.Unlock()

	use(e.snapshot())

	if now := time.Now(); rationed {
		e.graph.Lock()
		b.busy, b.next = false, now.Add(min(restFactor*now.Sub(start), longestRest))
		e.graph.Unlock()
	}
	return true
}

// nearest describes the first pending ops that g itself waits for. It costs no more for a large engine than a small one.
func (e *Engine) nearest(g goal) (names []string) {
	e.graph.Lock()
	defer e.graph.Unlock()
	var awaited []dep.Handle
	switch {
	case g.scope != nil:
		awaited = g.scope.ops
	case g.do.Node != nil:
		for _, a := range recordOf(g.do.Node).accesses() {
			if n := a.Var().Writer(); n != nil && n.Seq() < g.do.Seq {
				awaited = append(awaited, n.Handle())
			}
		}
	default:
		for i := range g.watches {
			if t := &g.watches[i]; t.writer != nil {
				awaited = append(awaited, dep.Handle{Node: &t.writer.Node, Seq: t.seq})
			}
		}
	}
	const named = 3
	for i := 0; i < len(awaited) && len(names) < named; i++ {
		if h := awaited[i]; h.Live() {
			r := recordOf(h.Node)
			names = append(names, (&pendingOp{name: r.name, site: r.site}).String())
		}
	}
	return slices.Compact(names)
}
