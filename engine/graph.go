package engine

import (
	"context"

	"github.com/varflow/varflow/ops"
)

// Graph is what [Engine.Record] has kept. It never changes, and any number of goroutines may replay it at once.
// The zero value has no ops.
type Graph struct {
	// Each part is a plan's replay, or a function that was given to AtReplay.
	parts []func(ctx context.Context)
}

// newGraph compiles each segment of the calls into a plan.
func newGraph(calls []recordedCall) *Graph {
	g := new(Graph)
	for len(calls) > 0 {
		first, n := &calls[0], 1
		if first.atReplay != nil {
			g.parts = append(g.parts, first.atReplay)
		} else {
			for n < len(calls) && calls[n].engine == first.engine {
				n++
			}
			g.parts = append(g.parts, newPlan(first.engine, calls[:n]).replay)
		}
		calls = calls[n:]
	}
	return g
}

// Replay pushes the recorded ops again, with ctx. The values, errors, versions, OnComplete calls, scopes, counts and
// traces are those of pushing them one by one. An op waits only for what it would have waited for, so replays overlap
// each other and other pushes.
//
// The ops between two calls of [ops.AtReplay] wait for room as one Push would, and then enter together.
func (g *Graph) Replay(ctx context.Context) {
	for _, part := range g.parts {
		if !ops.AtReplay(ctx, part) {
			part(ctx)
		}
	}
}
