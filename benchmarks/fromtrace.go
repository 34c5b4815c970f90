package benchmarks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
)

// maxTraceWork bounds the sum of the lengths of a trace's ops. Only a damaged file has more, and it would overflow.
const maxTraceWork = 10 * 365 * 24 * time.Hour

// FromTrace returns a workload with the ops of a recorded trace, in push order, and with their dependencies, priorities and
// pools. One round is the whole trace, so measure a multiple of len(w.Ops) ops. The pusher waits after each round.
//
// Each op computes for as long as the recorded one held its worker, whether that succeeded or not. An async op then holds
// its variables for as long again as it did, and no worker. A pool has as many workers as the trace shows, and an op that
// ran on its caller, such as a Do, goes to the default pool. Dependencies on ops that are not in the trace are left out.
//
// A trace does not show why the program pushed an op when it did. So the workload pushes them all at once, and has none of
// the program's own work or waits between two pushes.
//
// Nor does it show who pushed an op, or what an op waited for, so that is inferred. Time in which a stand-in ran other ops
// for an op's worker is not that op's work. If such an op, or an async one that ends just after them, seems to have pushed
// ops and waited for them, it becomes three: one before those ops, one beside them, and one after them. They then take its
// place in the order. Any other wait inside an op keeps its recorded length, whatever the number of workers.
func FromTrace(t *trace.Trace) (Workload, error) {
	if t == nil || len(t.Events) == 0 {
		return Workload{}, errors.New("the trace has no ops")
	}
	if err := checkEvents(t.Events); err != nil {
		return Workload{}, err
	}
	pieces := cutIntoPieces(t.Events)
	w := Workload{Name: "trace", Ops: make([]Op, len(pieces)), WaitEachRound: true, Pools: map[string]int{}}
	stepTime := grain.StepTime()
	for i, p := range pieces {
		op := &w.Ops[i]
		// A trace has no variables. If each op writes one of its own, to read it is to follow that op and no other.
		op.Writes, op.Reads = []int{i}, p.earlierPlaces()
		op.Priority = p.event.Priority
		if p.event.Pool != "" && p.event.Worker >= 0 {
			op.Pool = p.event.Pool
			w.Pools[op.Pool] = max(w.Pools[op.Pool], p.event.Worker+1)
		}
		op.imitate(p, stepTime)
	}
	return w, nil
}

func checkEvents(events []engine.Event) error {
	var work time.Duration
	for i := range events {
		event := &events[i]
		length := event.Ended.Sub(event.Started)
		switch {
		case i > 0 && event.ID <= events[i-1].ID:
			return fmt.Errorf("op %d of the trace, %q, is not in push order", event.ID, event.Name)
		case length < 0:
			return fmt.Errorf("op %d of the trace, %q, ends before it starts", event.ID, event.Name)
		case length > maxTraceWork-work:
			return fmt.Errorf("with op %d, %q, the ops of the trace take over ten years", event.ID, event.Name)
		}
		work += length
	}
	return nil
}

// predecessors returns the indices of the earlier events that have these IDs, each once.
func predecessors(earlier []engine.Event, ids []uint64) []int {
	var indices []int
	for _, id := range ids {
		i, found := slices.BinarySearchFunc(earlier, id, func(e engine.Event, id uint64) int { return cmp.Compare(e.ID, id) })
		if found {
			indices = append(indices, i)
		}
	}
	slices.Sort(indices)
	return slices.Compact(indices)
}

// imitate gives op work that takes as long as the piece's.
func (op *Op) imitate(p *piece, stepTime float64) {
	onWorker, afterwards := p.onWorker, p.afterwards
	// The work is a number of steps and not a time on the clock, so workers that must share a core take longer.
	steps := int(float64(onWorker) / stepTime)
	if p.async {
		op.Async = func(done func()) {
			grain.Spin(steps)
			if afterwards == 0 {
				done()
				return
			}
			grain.After(afterwards, done)
		}
	} else {
		op.Run = func() { grain.Spin(steps) }
	}
	op.setLength(onWorker, afterwards)
}
