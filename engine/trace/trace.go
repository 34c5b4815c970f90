package trace

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
)

// Trace is the ops that a profiler has recorded.
type Trace struct {
	// Events is in push order.
	Events []engine.Event
	// Spans is what libraries and devices have added, in the order of their starts.
	Spans []Span
	// Dropped counts the ops and spans that did not fit.
	Dropped int
	// Rank is that of the profiler's Config.
	Rank int
	// KeptLast says that the profiler had Config.KeepLast, so the dropped ops are the earliest. In such a trace:
	//   - an op that has started and not ended is a span of [PhaseRunning];
	//   - Event.Pushed is not measured, but is the earliest start of that op and the later ones;
	//   - Event.After names only ops that the profiler has kept, and none from before a pause;
	//   - an op that started before the others may seem to start with them, and then has no worker. One whose failure has
	//     skipped some of them is always there, if need be as an op that failed at that moment.
	KeptLast bool
}

// Span is a stretch of work that is not an op, such as one phase of a collective, or a kernel on a device.
type Span struct {
	Name, Phase string
	Start, End  time.Time
	// Fused is the number of tensors that shared the phase.
	Fused int
	// Last is the rank that came last, if Phase is [PhaseWait].
	Last int
	// Queue, if set, says that this is work on a device, and names its queue, as in "opencl:0 compute". The times are the
	// host's: from when the work was started, or the queue's earlier work had ended, until it was seen to end.
	Queue string
}

// PhaseWait is the phase in which a collective waits for the other ranks.
const PhaseWait = "wait"

// PhaseRunning is the phase of an op that had not ended when its trace was taken, which is the span's End.
// Only a profiler with Config.KeepLast gives such spans.
const PhaseRunning = "running"

// predecessors yields the indices of the recorded ops that the i-th had to follow.
func (t *Trace) predecessors(i int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, id := range t.Events[i].After {
			j, ok := slices.BinarySearchFunc(t.Events[:i], id, func(ev engine.Event, id uint64) int { return cmp.Compare(ev.ID, id) })
			if ok && !yield(j) {
				return
			}
		}
	}
}

// span returns the first moment and the last.
func (t *Trace) span() (from, to time.Time) {
	for i := range t.Events {
		ev := &t.Events[i]
		if i == 0 || ev.Pushed.Before(from) {
			from = ev.Pushed
		}
		if ev.Ended.After(to) {
			to = ev.Ended
		}
	}
	for _, s := range t.Spans {
		if from.IsZero() || s.Start.Before(from) {
			from = s.Start
		}
		if s.End.After(to) {
			to = s.End
		}
	}
	return from, to
}

// isOrigin tells whether an op made its error, and did not hand it on.
func isOrigin(ev *engine.Event) bool {
	return ev.Outcome == engine.Failed || ev.Outcome == engine.Refused
}

// label is an op's name, marked unless it succeeded.
func label(ev *engine.Event) string {
	if ev.Outcome == engine.Succeeded {
		return ev.Name
	}
	return fmt.Sprintf("%s (%v)", ev.Name, ev.Outcome)
}

// place is where ops ran.
type place struct {
	pool    string
	worker  int
	standIn bool
}

func placeOf(ev *engine.Event) place {
	if ev.Worker < 0 {
		return place{worker: -1}
	}
	return place{ev.Pool, ev.Worker, ev.StandIn}
}

func (p place) String() string {
	name := fmt.Sprintf("worker %d", p.worker)
	switch {
	case p.worker < 0:
		return "callers"
	case p.standIn:
		name += " (stand-in)"
	}
	return strings.TrimLeft(p.pool+" "+name, " ")
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.pool, q.pool), cmp.Compare(p.worker, q.worker), cmp.Compare(p.String(), q.String()))
}

// byPlace returns the places in order, and the indices of the ops that ran in each.
func (t *Trace) byPlace() ([]place, map[place][]int) {
	ops := map[place][]int{}
	for i := range t.Events {
		p := placeOf(&t.Events[i])
		ops[p] = append(ops[p], i)
	}
	return slices.SortedFunc(maps.Keys(ops), place.compare), ops
}
