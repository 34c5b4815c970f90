package benchmarks

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// orderCheckOps bounds the check that comes before each measurement, so that it takes milliseconds.
const orderCheckOps = 10_000

// CheckOrder runs n ops of w's graph, and fails unless each ran once and saw the values that it would in a serial run.
// It replaces the work of w's ops with its own, and async ones stay async.
func CheckOrder(s Scheduler, w Workload, workers, n int) error {
	if err := w.check(); err != nil {
		return err
	}
	if err := checkOps(n); err != nil {
		return err
	}
	// Only with an Op of its own for each push does it show if two rounds of one op change places.
	unrolled := w
	unrolled.Ops = grain.Cycle(w.Ops[:min(n, len(w.Ops))], n)
	if err := checkRounds(s, unrolled, workers, n); err != nil || n <= len(w.Ops) {
		return err
	}
	// Only with several rounds does it show if one replay overtakes another.
	return checkRounds(s, w, workers, n)
}

// checkRounds is CheckOrder with ops that tell which round they are in by counting their own runs.
//
// All that the ops share is atomic, so that a wrong scheduler gives the same error with the race detector as without.
func checkRounds(s Scheduler, w Workload, workers, n int) error {
	values, want := make([]atomic.Uint64, w.Vars()), make([]uint64, n)
	for i := range want {
		want[i] = stamp(i, &w.Ops[i%len(w.Ops)], values)
	}
	clear(values)

	got := make([]atomic.Uint64, n)
	var surplus atomic.Bool
	checked := w
	checked.Ops = slices.Clone(w.Ops)
	for index := range checked.Ops {
		op := &checked.Ops[index]
		var runs atomic.Int64
		work := func() {
			i := index + int(runs.Add(1)-1)*len(w.Ops)
			if i >= n {
				surplus.Store(true)
				return
			}
			got[i].Store(stamp(i, op, values))
		}
		if op.Async == nil {
			op.Run = work
			continue
		}
		op.Async = func(done func()) {
			go func() {
				work()
				done()
			}()
		}
	}
	if err := withTrial(s, checked, workers, func(t *trial) error { return t.run(n) }); err != nil {
		return err
	}
	if surplus.Load() {
		return fmt.Errorf("an op of workload %q ran more often than it was pushed", w.Name)
	}
	for i := range want {
		if got[i].Load() != want[i] {
			return fmt.Errorf("op %d of workload %q ran out of order, or not at all", i, w.Name)
		}
	}
	return nil
}

// stamp returns a hash of a push's number and all that its op sees, and leaves it in the variables that the op writes.
func stamp(push int, op *Op, values []atomic.Uint64) uint64 {
	hash := uint64(push) + 1
	for _, variables := range [][]int{op.Reads, op.Writes} {
		for _, v := range variables {
			hash = hash*31 + values[v].Load()
		}
	}
	hash = (hash ^ hash>>29) * 0x9e3779b97f4a7c15
	for _, v := range op.Writes {
		values[v].Store(hash)
	}
	return hash
}
