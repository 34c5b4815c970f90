package benchmarks

import (
	"runtime"
)

// Result is the cost of one op, the final wait included.
type Result struct{ NsPerOp, AllocsPerOp float64 }

// Measure runs n ops of w twice on one runner, and measures the second time.
//
// Like every function here that measures, it first has [CheckOrder] try up to 10,000 ops on runners of their own, and then
// counts the ops that it runs. So it fails if s drops an op, runs one twice or breaks the order, if a method of its runner
// panics, or if the runner neither returns nor runs an op for 10 seconds.
//
// If all ops are empty, this package's own runners are trusted in the timed run, and only their warm-up is counted.
func Measure(s Scheduler, w Workload, workers, n int) (Result, error) {
	if err := CheckOrder(s, w, workers, min(n, orderCheckOps)); err != nil {
		return Result{}, err
	}
	return measureInOrder(s, w, workers, n)
}

// measureInOrder is Measure for a scheduler whose order has been checked.
func measureInOrder(s Scheduler, w Workload, workers, n int) (Result, error) {
	var spent cost
	err := withWatchedRunner(s, w, workers, func(wr *watchedRunner) (err error) {
		if err := wr.run(n); err != nil {
			return err
		}
		runtime.GC()
		spent, err = wr.measure(n)
		return err
	})
	if err != nil {
		return Result{}, err
	}
	return Result{NsPerOp: spent.ns, AllocsPerOp: spent.allocs}, nil
}
