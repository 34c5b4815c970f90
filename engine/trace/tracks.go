package trace

import (
	"slices"
	"time"
)

// tracks is the rows of one rank's timeline: first those of the workers, and then those of the devices' queues.
type tracks struct {
	names []string
	// These give the track of each op, and of each span that has a queue.
	ofEvent, ofSpan []int
}

func (t *Trace) tracks() *tracks {
	all := &tracks{ofEvent: make([]int, len(t.Events)), ofSpan: make([]int, len(t.Spans))}
	places, ops := t.byPlace()
	for _, p := range places {
		slices.SortStableFunc(ops[p], func(a, b int) int { return t.Events[a].Started.Compare(t.Events[b].Started) })
		take := all.open(p.String())
		for _, i := range ops[p] {
			all.ofEvent[i] = take(t.Events[i].Started, t.Events[i].Returned)
		}
	}
	queues, spans := t.byQueue()
	for _, queue := range queues {
		take := all.open(queue)
		for _, i := range spans[queue] {
			all.ofSpan[i] = take(t.Spans[i].Start, t.Spans[i].End)
		}
	}
	return all
}

// open begins the tracks of one name. take returns the track for a slice, and is called in the order of their starts,
// before the next open. The slices of one track must not overlap, so callers, stand-ins and queues that share a name get
// as many as they need.
func (all *tracks) open(name string) (take func(start, end time.Time) int) {
	first := len(all.names)
	var busyUntil []time.Time
	return func(start, end time.Time) int {
		lane := slices.IndexFunc(busyUntil, func(until time.Time) bool { return !until.After(start) })
		if lane < 0 {
			lane = len(busyUntil)
			busyUntil, all.names = append(busyUntil, end), append(all.names, name)
		}
		busyUntil[lane] = end
		return first + lane
	}
}
