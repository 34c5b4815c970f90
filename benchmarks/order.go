package benchmarks

import (
	"fmt"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// CheckOrder runs n ops of w's graph, and fails unless each saw the values that it would in a serial run.
func CheckOrder(s Scheduler, w Workload, workers, n int) error {
	if err := w.check(); err != nil {
		return err
	}
	values, want := make([]uint64, w.Vars()), make([]uint64, max(n, 0))
	got := make([]uint64, len(want))
	unrolled := Workload{Name: w.Name, Trip: w.Trip}
	for i := range want {
		op := w.Ops[i%len(w.Ops)]
		want[i] = grain.Mix(i, values, op.Reads, op.Writes)
		op.Run = func() { got[i] = grain.Mix(i, values, op.Reads, op.Writes) }
		unrolled.Ops = append(unrolled.Ops, op)
	}
	clear(values)
	if err := with(s, unrolled, workers, func(r Runner) error { return drive(r, unrolled, n) }); err != nil {
		return err
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("op %d of workload %q ran out of order, or not at all", i, w.Name)
		}
	}
	return nil
}
