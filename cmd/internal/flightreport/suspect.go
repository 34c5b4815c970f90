package flightreport

import (
	"cmp"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/comm/flight"
)

// suspect is ranks to look at, and the reason.
type suspect struct {
	ranks ranks
	why   string
}

// suspects goes by what has ended the job. After a stall the waits lead to the cause. After a loss or an abort they only show
// how far each rank had come.
func (a *analysis) suspects() []suspect {
	end := a.job.firstTrouble(flight.Abort, flight.Loss)
	odd := a.oddRanks()
	if a.isStuck() || end == nil || end.Blamed == nil {
		if found := a.endsOfWaits(); found != nil && (a.isStuck() || odd == nil) {
			return found
		}
		if end == nil && len(a.waits) == 0 && len(a.divergences) > 0 && a.firstNotSurvived() < 0 {
			return a.divergences[0].suspects("the first divergence") // The job has had no other trouble.
		}
		return odd
	}
	blamed := *end.Blamed
	switch {
	case blamed == a.job.closer() && odd != nil:
		return odd
	case end.Cause == flight.Loss && (a.job.ranks[blamed] == nil || (odd == nil && !a.job.hasLastWord(blamed))):
		return []suspect{{ranks{blamed}, "the others have lost it, and it has left no record of that"}}
	case odd != nil && end.Cause == flight.Loss && !odd[0].ranks.has(blamed) &&
		(!a.job.hasLastWord(blamed) || a.job.ranks[blamed].latest.Cause == flight.Failure):
		// The records of a rank that exits at a failure are the same as those of one that is killed just after it.
		return append(odd, suspect{ranks{blamed}, "the others have lost it, which may have had another cause than the failure"})
	case odd != nil:
		return odd // The blamed rank is only the first to have given up.
	case end.Cause == flight.Loss:
		return []suspect{{ranks{blamed}, "it has left the job: " + printable.Line(a.job.ranks[blamed].latest.Reason)}}
	}
	return []suspect{{ranks{blamed}, "the abort began there: " + printable.Line(end.Reason)}}
}

// hasLastWord tells whether a rank's latest record may say why it has left. A warning ends nothing.
func (j *job) hasLastWord(rank int) bool {
	return j.isCurrent(rank) && j.ranks[rank].latest.Cause != flight.StallWarning
}

// isStuck tells whether the waits are the trouble. So they are if a rank has aborted while it waited, as at its deadline.
func (a *analysis) isStuck() bool {
	end := a.job.firstTrouble(flight.Abort, flight.Loss)
	return slices.ContainsFunc(a.waits, func(w *wait) bool {
		hasGivenUp := end != nil && end.Cause == flight.Abort && end.Blamed != nil && w.waiters.has(*end.Blamed) && len(w.awaited) > 0
		return !w.isHarmless && (w.hasStalled || (hasGivenUp && !w.isAhead))
	})
}

// firstNotSurvived returns an index of the divergences, or -1.
func (a *analysis) firstNotSurvived() int {
	return slices.IndexFunc(a.divergences, func(d *divergence) bool { return !d.isSurvived })
}

// oddRanks returns those of the first divergence that may have ended the job.
func (a *analysis) oddRanks() []suspect {
	switch i := a.firstNotSurvived(); i {
	case -1:
		return nil
	case 0:
		return a.divergences[i].suspects("the first divergence")
	default:
		return a.divergences[i].suspects("the first divergence that the job did not survive")
	}
}

func (d *divergence) suspects(title string) []suspect {
	if d.odd == nil {
		return nil
	}
	return []suspect{{d.odd, title + " is there, with " + d.why}}
}

// endsOfWaits follows the waits to where they lead nowhere else: to ranks that wait for nobody, or into a cycle.
func (a *analysis) endsOfWaits() (found []suspect) {
	// A wait is a node between its waiters and the awaited, so that the edges grow as the ranks do, and not as their square.
	g := simple.NewDirectedGraph()
	// A rank need not be waiting for what it has pushed ahead, so that is followed only if there is nothing else.
	hasOthers := slices.ContainsFunc(a.waits, func(w *wait) bool { return len(w.awaited) > 0 && !w.isHarmless && !w.mayLast() })
	for i, w := range a.waits {
		if len(w.awaited) == 0 || w.isHarmless || (w.isAhead && hasOthers) {
			continue
		}
		node := simple.Node(^i)
		for _, rank := range w.waiters {
			g.SetEdge(g.NewEdge(simple.Node(rank), node))
		}
		for _, rank := range w.awaited {
			g.SetEdge(g.NewEdge(node, simple.Node(rank)))
		}
	}
	byReason := map[string]ranks{}
	for _, component := range topo.TarjanSCC(g) {
		if leadsOut(g, component) {
			continue
		}
		if len(component) == 1 {
			rank := int(component[0].ID())
			why := a.doing(rank)
			byReason[why] = append(byReason[why], rank)
			continue
		}
		likeliest := slices.MaxFunc(slices.DeleteFunc(component, func(n graph.Node) bool { return n.ID() >= 0 }),
			func(a, b graph.Node) int { return cmp.Compare(a.ID(), b.ID()) })
		w := a.waits[^likeliest.ID()]
		why := "the waits form a cycle, which most likely begins with the lack of " + nameOf(w.first)
		byReason[why] = append(byReason[why], w.awaited...)
	}
	for why, ranks := range byReason {
		found = append(found, suspect{union(ranks), why})
	}
	slices.SortFunc(found, func(a, b suspect) int { return cmp.Or(a.ranks[0]-b.ranks[0], cmp.Compare(a.why, b.why)) })
	return found
}

func leadsOut(g graph.Directed, component []graph.Node) bool {
	inside := map[int64]bool{}
	for _, node := range component {
		inside[node.ID()] = true
	}
	for id := range inside {
		for next := g.From(id); next.Next(); {
			if !inside[next.Node().ID()] {
				return true
			}
		}
	}
	return false
}

// doing says what is known of a rank that waits for no other.
func (a *analysis) doing(rank int) string {
	if !a.job.isCurrent(rank) {
		return "with no record of this, it may be dead, stopped or cut off, or in no call of the group"
	}
	var last call
	var isClosed bool
	for _, log := range a.job.ranks[rank].latest.Logs {
		for i := range log.Entries {
			c := call{rank, &log.Entries[i]}
			switch {
			case c.State == flight.Pushed || (c.State == flight.Missed && c.Pushed != 0):
				return nameOf(c) + " has been pushed there, and waits for an earlier op of the engine"
			case c.State == flight.Transferring && log.Kind == flight.Server:
				return fmt.Sprintf("the server there is at work on a %s of %s", printable.Line(c.Shape), nameOf(c))
			case c.Pushed != 0 && log.Kind != flight.Server && (last.Entry == nil || c.Pushed >= last.Pushed):
				last, isClosed = c, log.Closed
			}
		}
	}
	switch {
	case last.Entry == nil:
		return "the program has made no call there"
	case isClosed:
		return "the program has closed there, after " + nameOf(last)
	}
	if i := slices.IndexFunc(a.waits, func(w *wait) bool { return w.isAhead && w.waiters.has(rank) }); i >= 0 {
		return fmt.Sprintf("the program has made no call there since %s, and is in its own code, or waits for %s, which it had pushed ahead",
			nameOf(last), nameOf(a.waits[i].first))
	}
	return "the program waits for no rank there, and has made no call since " + nameOf(last)
}
