package benchmarks

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/simulate"
)

// maxOverlappingOps bounds the memory for rounds that overlap, of which every op is simulated.
const maxOverlappingOps = 1 << 22

// Predict computes how long n ops of w would take with this many workers in the default pool. It runs no op, so it answers
// for more workers than there are cores. The ops must be empty, or have their work from [FromTrace] or [Workload.WithWork].
// An op whose Run or Async has since been replaced is an error, and one in which it has been set to nil takes no time.
//
// It simulates an ideal scheduler: pushing and scheduling cost nothing, every worker has a core, and an op takes as long
// whatever runs beside it. A free worker takes the ready op of its pool with the highest priority, and of those the first
// pushed. A real scheduler is slower if the ops are short, and may be a little faster if its order is luckier.
//
// Unless the pusher waits between rounds, n is at most 4 million, or one round.
func Predict(w Workload, workers, n int) (time.Duration, error) {
	if err := errors.Join(w.check(), checkWorkers(workers), checkOps(n)); err != nil {
		return 0, err
	}
	var work float64
	for i, op := range w.Ops {
		length, known := op.knownLength()
		if !known {
			return 0, fmt.Errorf("op %d of workload %q has work of unknown length: "+
				"want no Run or Async but the one that FromTrace or WithWork has given it", i, w.Name)
		}
		work += float64(length.onWorker + length.afterwards)
	}
	rounds, rest := n/len(w.Ops), n%len(w.Ops)
	if work*float64(rounds+1) >= math.MaxInt64 {
		return 0, fmt.Errorf("%d ops of workload %q take centuries", n, w.Name)
	}
	if !w.WaitEachRound && !w.Trip {
		if most := max(len(w.Ops), maxOverlappingOps); n > most {
			return 0, fmt.Errorf("%d ops of workload %q are too many to compute: want at most %d", n, w.Name, most)
		}
		return simulateOps(w, workers, n), nil
	}
	// Rounds that do not overlap all take the same time.
	total := simulateOps(w, workers, rest)
	if rounds > 0 {
		total += time.Duration(rounds) * simulateOps(w, workers, len(w.Ops))
	}
	return total, nil
}

// simulateOps returns the time of the first n pushes, with no wait between rounds.
func simulateOps(w Workload, workers, n int) time.Duration {
	poolSizes, poolNumbers := []int{workers}, map[string]int{"": 0}
	for name, size := range w.Pools {
		poolNumbers[name] = len(poolSizes)
		poolSizes = append(poolSizes, size)
	}
	tasks := make([]simulate.Task, n)
	for i := range tasks {
		op := &w.Ops[i%len(w.Ops)]
		length, _ := op.knownLength() // Predict has checked that it is known.
		tasks[i] = simulate.Task{
			OnWorker: length.onWorker, Afterwards: length.afterwards, Priority: op.Priority, Pool: poolNumbers[op.Pool],
		}
	}
	linkPushes(w, tasks)
	return simulate.Run(tasks, poolSizes)
}

// linkPushes gives the task of each push the later ones that must follow it.
func linkPushes(w Workload, tasks []simulate.Task) {
	type users struct {
		writer  *simulate.Task
		readers []*simulate.Task
	}
	variables := make([]users, w.Vars())
	for push := range tasks {
		follow := func(earlier *simulate.Task) {
			if earlier != nil {
				earlier.Successors = append(earlier.Successors, push)
			}
		}
		if w.Trip && push > 0 {
			follow(&tasks[push-1])
		}
		op := &w.Ops[push%len(w.Ops)]
		for _, index := range op.Reads {
			v := &variables[index]
			follow(v.writer)
			v.readers = append(v.readers, &tasks[push])
		}
		for _, index := range op.Writes {
			v := &variables[index]
			follow(v.writer)
			for _, reader := range v.readers {
				follow(reader)
			}
			v.writer, v.readers = &tasks[push], v.readers[:0]
		}
	}
}
