package benchmarks

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// orderCheckOps bounds the check that comes before each measurement, so that it takes milliseconds.
const orderCheckOps = 10_000

// A check holds up to heldOps ops back, for holdTime each. Its ops otherwise take nanoseconds, so one worker may run them all
// in order before a second has woken, and a scheduler that knows no dependencies would pass.
const (
	heldOps  = 8
	holdTime = time.Millisecond
)

// CheckOrder runs n ops of w's graph, and fails unless each ran once and saw the values that it would in a serial run.
// It replaces the work of w's ops with its own, and async ones stay async. A few ops first wait for a millisecond, so that
// a successor which the scheduler does not hold back has the time to overtake them.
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
		op := &w.Ops[i%len(w.Ops)]
		want[i] = grain.Mix(i, values, op.Reads, op.Writes)
	}
	clear(values)

	got := make([]atomic.Uint64, n)
	held := pushesToHold(w, n)
	var surplus, holding atomic.Bool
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
			// Only one op waits at a time, or those that wait might take all the workers and leave none to overtake them.
			if held[i] && holding.CompareAndSwap(false, true) {
				time.Sleep(holdTime)
				holding.Store(false)
			}
			got[i].Store(grain.Mix(i, values, op.Reads, op.Writes))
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
	if err := withWatchedRunner(s, checked, workers, func(wr *watchedRunner) error { return wr.run(n) }); err != nil {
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

// pushesToHold picks some of n pushes, evenly spread over those that a later one must follow.
func pushesToHold(w Workload, n int) map[int]bool {
	if w.Trip {
		return nil // The pusher's waits keep the order.
	}
	var followed []int
	usedLater, writtenLater := map[int]bool{}, map[int]bool{}
	for push := n - 1; push >= 0; push-- {
		op := &w.Ops[push%len(w.Ops)]
		hasSuccessor := false
		for _, v := range op.Reads {
			hasSuccessor = hasSuccessor || writtenLater[v]
			usedLater[v] = true
		}
		for _, v := range op.Writes {
			hasSuccessor = hasSuccessor || usedLater[v]
			usedLater[v], writtenLater[v] = true, true
		}
		if hasSuccessor {
			followed = append(followed, push)
		}
	}
	slices.Reverse(followed)
	held := map[int]bool{}
	count := min(heldOps, len(followed))
	for i := range count {
		held[followed[i*len(followed)/count]] = true
	}
	return held
}
