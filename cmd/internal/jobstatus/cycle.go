package jobstatus

import (
	"slices"

	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/varflow/varflow/status/live"
)

// findCycle looks for the ranks that wait for each other, in a hung job whose chains of waits have no end.
func (j *Job) findCycle(all []*rank) {
	if !j.Hung || len(j.Awaited) > 0 {
		return
	}
	// A transfer is left out, since all its ranks have made the call.
	waiters := slices.DeleteFunc(slices.Clone(all), func(r *rank) bool {
		return !r.isCurrent || r.ownWait() == nil || r.ownWait().Phase != live.PhaseWaiting
	})
	for _, component := range topo.TarjanSCC(graphOfWaits(waiters)) {
		for _, node := range component {
			if len(component) > 1 && node.ID() >= 0 {
				j.Cycle = append(j.Cycle, int(node.ID()))
			}
		}
	}
	slices.Sort(j.Cycle)
}

// graphOfWaits leads from each rank to those that its oldest wait needs. If the wait does not know exactly which those are,
// they are the ranks that have not made its call. The way to them is through a negative node for the call, so that the edges
// do not grow as the square of the ranks.
func graphOfWaits(waiters []*rank) *simple.DirectedGraph {
	g, calls := simple.NewDirectedGraph(), map[string]simple.Node{}
	link := func(from, to simple.Node) { g.SetEdge(g.NewEdge(from, to)) }
	for _, r := range waiters {
		w := r.ownWait()
		if len(w.Ranks) > 0 && !slices.ContainsFunc(w.Ranks, func(needed live.RankRange) bool { return needed.From != needed.To || needed.From < 0 }) {
			for _, needed := range w.Ranks {
				link(simple.Node(r.number), simple.Node(needed.From))
			}
			continue
		}
		if _, ok := calls[w.Name]; !ok {
			calls[w.Name] = simple.Node(^len(calls))
			for _, other := range waiters {
				if !other.hasCalled(w.Name) {
					link(calls[w.Name], simple.Node(other.number))
				}
			}
		}
		link(simple.Node(r.number), calls[w.Name])
	}
	return g
}

func (r *rank) hasCalled(name string) bool {
	for w := range r.sharedWaits {
		if w.Name == name && r.isOwn(w) {
			return true
		}
	}
	return false
}
