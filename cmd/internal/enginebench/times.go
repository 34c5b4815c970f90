package enginebench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/varflow/varflow/benchmarks"
)

// A run has about this much work unless --ops is given, and no more ops than this.
const (
	usualWork  = 200 * time.Millisecond
	usualOps   = 200_000
	usualTrips = 20_000
)

// timing is one subject with its work, ready to be timed.
type timing struct {
	workload benchmarks.Workload
	ops      int
	// hasWork says that the ops are not empty, so their time can be computed and a worker needs a core.
	hasWork bool
}

func (b *Benchmark) newTiming(s subject) (t timing, description string) {
	w := s.workload
	if s.recorded {
		ops := cmp.Or(b.ops, len(w.Ops))
		return timing{workload: w, ops: ops, hasWork: true}, counted(ops, "recorded op")
	}
	ops := usualOps
	if w.Trip {
		ops = usualTrips
	}
	if b.length > 0 {
		ops = int(min(max(usualWork/b.length, 1), time.Duration(ops)))
	}
	rounds := (ops + len(w.Ops) - 1) / len(w.Ops)
	ops = cmp.Or(b.ops, rounds*len(w.Ops))
	if b.length == 0 {
		return timing{workload: w, ops: ops}, counted(ops, "empty op")
	}
	description = fmt.Sprintf("%s of %v%s", counted(ops, "op"), b.length, b.describeWork())
	return timing{workload: w.WithWork(b.length, b.work), ops: ops, hasWork: true}, description
}

// writeTimes sets what each scheduler takes beside what an ideal one would.
func (b *Benchmark) writeTimes(out io.Writer, s subject) error {
	t, description := b.newTiming(s)
	heading := []any{"workers", "measured", "speedup", "ns/op", "allocs/op"}
	var notes []string
	computed := make([][]any, len(b.workers))
	if t.hasWork {
		var err error
		if computed, err = b.compute(t); err != nil {
			return err
		}
		heading = append(heading, "computed", "speedup")
		notes = append(notes,
			"computed is a simulation with a core for each worker, and no cost of scheduling or of sharing memory.")
		if slices.Max(b.workers) > b.cores {
			notes = append(notes, "More workers than cores are only computed.")
		}
	}
	b.writeHead(out, s, description, notes...)
	writeRow(out, "scheduler", heading...)

	for _, scheduler := range b.schedulers {
		var firstNs float64
		for i, workers := range b.workers {
			measured := []any{absent, absent, absent, absent}
			// Workers that take turns on the cores say nothing about a machine that has enough.
			if b.runs > 0 && (!t.hasWork || workers <= b.cores) {
				result, err := b.median(scheduler, t, workers)
				if err != nil {
					return fmt.Errorf("%s with %s: %w", scheduler.Name, counted(workers, "worker"), err)
				}
				firstNs = cmp.Or(firstNs, result.NsPerOp)
				measured = []any{
					round(time.Duration(result.NsPerOp * float64(t.ops))), speedup(firstNs, result.NsPerOp),
					fmt.Sprintf("%.0f", result.NsPerOp), fmt.Sprintf("%.2f", result.AllocsPerOp),
				}
			}
			writeRow(out, scheduler.Name, slices.Concat([]any{workers}, measured, computed[i])...)
		}
	}
	return nil
}

// compute returns the cells of the computed time and speedup, for each number of workers.
func (b *Benchmark) compute(t timing) (cells [][]any, err error) {
	var first time.Duration
	for _, workers := range b.workers {
		predicted, err := benchmarks.Predict(t.workload, workers, t.ops)
		if err != nil {
			return nil, err
		}
		first = cmp.Or(first, predicted)
		cells = append(cells, []any{round(predicted), speedup(float64(first), float64(predicted))})
	}
	return cells, nil
}

// median returns the run in the middle, or the faster of two that are.
func (b *Benchmark) median(s benchmarks.Scheduler, t timing, workers int) (benchmarks.Result, error) {
	var results []benchmarks.Result
	for range b.runs {
		result, err := benchmarks.Measure(s, t.workload, workers, t.ops)
		if err != nil {
			return result, err
		}
		results = append(results, result)
	}
	slices.SortFunc(results, func(a, b benchmarks.Result) int { return cmp.Compare(a.NsPerOp, b.NsPerOp) })
	return results[(len(results)-1)/2], nil
}

func speedup(before, after float64) string {
	if after == 0 {
		return absent
	}
	return fmt.Sprintf("%.2f", before/after)
}
