package benchmarks

import (
	"fmt"
	"sync/atomic"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// CheckOrder runs n ops of w's graph, and fails unless each saw the values that it would in a serial run.
func CheckOrder(s Scheduler, w Workload, workers, n int) error {
	if err := w.check(); err != nil {
		return err
	}
	// Only with an Op of its own for each push does it show if two rounds of one op change places.
	unrolled := w
	unrolled.Ops = grain.Cycle(w.Ops, max(n, 0))
	if err := checkRounds(s, unrolled, workers, n); err != nil || n <= len(w.Ops) {
		return err
	}
	// Only with several rounds does it show if one replay overtakes another.
	return checkRounds(s, w, workers, n)
}

// checkRounds is CheckOrder with ops that tell which round they are in by counting their own runs.
func checkRounds(s Scheduler, w Workload, workers, n int) error {
	values, want := make([]uint64, w.Vars()), make([]uint64, max(n, 0))
	for i := range want {
		op := w.Ops[i%len(w.Ops)]
		want[i] = grain.Mix(i, values, op.Reads, op.Writes)
	}
	clear(values)

	got := make([]uint64, len(want))
	var surplus atomic.Bool
	checked := w
	checked.Ops = nil
	for index, op := range w.Ops {
		var runs atomic.Int64
		op.Async = nil
		op.Run = func() {
			i := index + int(runs.Add(1)-1)*len(w.Ops)
			if i >= n {
				surplus.Store(true)
				return
			}
			got[i] = grain.Mix(i, values, op.Reads, op.Writes)
		}
		checked.Ops = append(checked.Ops, op)
	}
	if err := with(s, checked, workers, func(r Runner) error { return drive(r, checked, n) }); err != nil {
		return err
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("op %d of workload %q ran out of order, or not at all", i, w.Name)
		}
	}
	if surplus.Load() {
		return fmt.Errorf("an op of workload %q ran more often than it was pushed", w.Name)
	}
	return nil
}
