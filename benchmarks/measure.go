package benchmarks

import (
	"runtime"
	"slices"
	"time"
)

// Result is the cost of one op, the final wait included.
type Result struct{ NsPerOp, AllocsPerOp float64 }

// Measure runs n ops of w twice on one runner, and measures the second time.
//
// Like every function here that measures, it first has [CheckOrder] try up to 10,000 ops on runners of their own, and then
// counts the ops that it times. So it fails if s drops an op, runs one twice or breaks the order, if a method of its runner
// panics, or if the runner neither returns nor runs an op for 10 seconds.
func Measure(s Scheduler, w Workload, workers, n int) (Result, error) {
	if err := CheckOrder(s, w, workers, min(n, orderCheckOps)); err != nil {
		return Result{}, err
	}
	return measureInOrder(s, w, workers, n)
}

// measureInOrder is Measure for a scheduler whose order has been checked.
func measureInOrder(s Scheduler, w Workload, workers, n int) (Result, error) {
	var spent cost
	err := withTrial(s, w, workers, func(t *trial) (err error) {
		if err := t.run(n); err != nil {
			return err
		}
		runtime.GC()
		spent, err = t.measure(n)
		return err
	})
	if err != nil {
		return Result{}, err
	}
	return Result{NsPerOp: spent.ns, AllocsPerOp: spent.allocs}, nil
}

// cost is what one op has taken, as the mean of a run.
type cost struct{ ns, allocs, bytes float64 }

// measure is run, timed.
func (t *trial) measure(n int) (cost, error) {
	t.tally.paused.Store(t.needsNoCount())
	defer t.tally.paused.Store(false)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	err := t.drive(n)
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	if err != nil {
		return cost{}, err
	}
	return cost{
		ns:     float64(elapsed) / float64(n),
		allocs: float64(after.Mallocs-before.Mallocs) / float64(n),
		bytes:  float64(after.TotalAlloc-before.TotalAlloc) / float64(n),
	}, t.verify()
}

// needsNoCount tells whether the ops are all empty, and the runner is one of this package's, which keep track of each op
// themselves and fail if it does not run once. A count costs a few nanoseconds, which is much beside a replayed op.
func (t *trial) needsNoCount() bool {
	switch t.runner.(type) {
	case *engineRunner, *replayRunner, *graphRunner, *Tracker:
		return !slices.ContainsFunc(t.workload.Ops, func(op Op) bool { return op.Run != nil || op.Async != nil })
	default:
		return false
	}
}
