package scopes

import (
	"slices"

	"github.com/varflow/varflow/internal/sched/dep"
)

// sample is a few of a scope's ops, for a wait that gives up to name when it cannot afford to read the whole graph.
// Of many that are pending, it keeps the oldest, which are likely to be stuck, and the newest, which end last.
type sample []dep.Handle

const (
	sampleSize = 16
	keptAtEnds = sampleSize / 4
)

func (s *sample) add(g *dep.Graph, op dep.Handle) {
	if len(*s) == sampleSize {
		*s = slices.DeleteFunc(*s, func(h dep.Handle) bool { return g.Pending(h) == nil })
		if len(*s) > 2*keptAtEnds {
			*s = slices.Delete(*s, keptAtEnds, len(*s)-keptAtEnds)
		}
	}
	if *s == nil {
		*s = make(sample, 0, sampleSize)
	}
	*s = append(*s, op)
}
