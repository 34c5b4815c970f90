package benchmarks

import (
	"slices"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/nesting"
	"github.com/varflow/varflow/engine"
)

// piece is the part of a recorded op that becomes one op of a workload. Most are one piece. One that waits for its
// children is three, so that the wait becomes dependencies and can shrink with more workers:
//
//	first --+--> middle ----+--> last
//	        +--> children --+
type piece struct {
	event                *engine.Event
	async                bool
	onWorker, afterwards time.Duration
	follows              []*piece

	// place is the piece's index in the workload, once visited is set and all that it follows have theirs.
	place   int
	visited bool
}

// cutIntoPieces returns the pieces of all events, each after those that it follows and otherwise in push order.
func cutIntoPieces(events []engine.Event) []*piece {
	inferred := nesting.Infer(events)
	first, last := make([]*piece, len(events)), make([]*piece, len(events))
	for i := range events {
		first[i], last[i] = cut(&events[i], inferred[i])
		for _, earlier := range predecessors(events[:i], events[i].After) {
			first[i].follows = append(first[i].follows, last[earlier])
		}
	}
	for parent := range events {
		for _, child := range inferred[parent].Children {
			first[child].follows = append(first[child].follows, first[parent])
			last[parent].follows = append(last[parent].follows, last[child])
		}
	}
	var ordered []*piece
	for _, p := range last {
		ordered = p.appendInOrder(ordered)
	}
	return ordered
}

// cut returns the first and the last piece of an event, which are the same unless it has children.
func cut(event *engine.Event, op nesting.Op) (first, last *piece) {
	if len(op.Children) == 0 {
		whole := &piece{
			event: event, async: event.Async,
			onWorker: op.WorkBetween(event.Started, op.Returned), afterwards: event.Ended.Sub(op.Returned),
		}
		return whole, whole
	}
	first = &piece{event: event, onWorker: op.WorkBetween(event.Started, op.FirstPush)}
	middle := &piece{event: event, onWorker: op.WorkBetween(op.FirstPush, op.LastEnd), follows: []*piece{first}}
	last = &piece{
		event: event, async: event.Async, follows: []*piece{middle},
		onWorker: op.WorkBetween(op.LastEnd, op.Returned), afterwards: min(event.Ended.Sub(op.Returned), event.Ended.Sub(op.LastEnd)),
	}
	return first, last
}

// appendInOrder appends what p follows and then p, leaving out those that are there already.
func (p *piece) appendInOrder(ordered []*piece) []*piece {
	if p.visited {
		return ordered
	}
	p.visited = true
	for _, earlier := range p.follows {
		ordered = earlier.appendInOrder(ordered)
	}
	p.place = len(ordered)
	return append(ordered, p)
}

// earlierPlaces returns the places of the pieces that p follows, each once. The times of a damaged trace may give a cycle,
// which this breaks.
func (p *piece) earlierPlaces() []int {
	var places []int
	for _, earlier := range p.follows {
		if earlier.place < p.place {
			places = append(places, earlier.place)
		}
	}
	slices.Sort(places)
	return slices.Compact(places)
}
