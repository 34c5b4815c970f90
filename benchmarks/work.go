package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// Work is a kind of made-up work, after the kernels of Task Bench. The zero value computes in registers, equally
// long in every op.
type Work struct {
	// WorkingSetBytes, unless it is 0, makes the ops memory-bound. They stream through a buffer of that size, at most 4 GiB,
	// each reading the next piece. So the working set stays the same however short the ops are.
	WorkingSetBytes int
	// Imbalance makes the ops uneven. Their lengths are spread evenly from 1-Imbalance/2 to 1+Imbalance/2 times the mean,
	// in a random order that is always the same. It lies between 0 and 2.
	Imbalance float64
}

const (
	// maxWorkingSet is far beyond any cache, and keeps a slip of the unit from taking all memory.
	maxWorkingSet int64 = 4 << 30
	// maxOpLength keeps counts of steps and sums of lengths from overflowing.
	maxOpLength = time.Hour
)

func (work Work) check() error {
	if work.WorkingSetBytes < 0 || int64(work.WorkingSetBytes) > maxWorkingSet {
		return fmt.Errorf("a working set of %d bytes: want 0 to 4 GiB", work.WorkingSetBytes)
	}
	if !(work.Imbalance >= 0 && work.Imbalance <= 2) {
		return fmt.Errorf("an imbalance of %v: want 0 to 2", work.Imbalance)
	}
	return nil
}

// WithWork returns w with this kind of work in every op, so none is async. On average an op takes length, if it has a core
// to itself: its amount of work is fixed now, by timing the work for some milliseconds.
//
// A length that is negative or over an hour, or a wrong Work, gives a workload that fails when it is used.
func (w Workload) WithWork(length time.Duration, work Work) Workload {
	err := work.check()
	if length < 0 || length > maxOpLength {
		err = fmt.Errorf("ops of %v: want 0 to %v", length, maxOpLength)
	}
	if err != nil {
		w.invalid = err
		return w
	}
	return work.calibrate(1).apply(w, length)
}

// calibratedWork is a Work whose speed is known.
type calibratedWork struct {
	imbalance float64
	memory    grain.Memory // nil for one that computes
	// stepTime is the nanoseconds of one step of work, which for memory-bound work is one cache line.
	stepTime float64
}

// calibrate times the work on this many workers at once. That matters only if they share the memory's bandwidth.
func (work Work) calibrate(workers int) calibratedWork {
	if work.WorkingSetBytes == 0 {
		return calibratedWork{imbalance: work.Imbalance, stepTime: grain.StepTime()}
	}
	memory := grain.NewMemory(work.WorkingSetBytes)
	return calibratedWork{imbalance: work.Imbalance, memory: memory, stepTime: memory.LineTime(workers)}
}

// apply gives w's ops their work, with lengths whose mean is length.
func (work calibratedWork) apply(w Workload, length time.Duration) Workload {
	w.Ops = slices.Clone(w.Ops)
	lengths, steps := make([]time.Duration, len(w.Ops)), make([]int, len(w.Ops))
	var stepsInRound uint64
	for i, rank := range rand.New(rand.NewPCG(1, 2)).Perm(len(w.Ops)) {
		quantile := (float64(rank) + 0.5) / float64(len(w.Ops))
		own := float64(length) * (1 + (quantile-0.5)*work.imbalance)
		lengths[i] = time.Duration(own)
		steps[i] = int(own / work.stepTime)
		stepsInRound += uint64(steps[i])
	}

	setRun := func(i int, run func()) {
		w.Ops[i].Run, w.Ops[i].Async = run, nil
		w.Ops[i].setLength(lengths[i], 0)
	}
	if work.memory == nil {
		// Even ops share one function, as in Doing, or each would cost a large graph a cache miss.
		var spin func()
		for i, n := range steps {
			if i == 0 || n != steps[i-1] {
				spin = func() { grain.Spin(n) }
			}
			setRun(i, spin)
		}
		return w
	}
	var stepsBefore uint64
	for i, n := range steps {
		// The piece follows from the op's round, since a position that all ops shared would be a cache line to fight for.
		var rounds atomic.Uint64
		offset := stepsBefore
		setRun(i, func() { work.memory.Stream(rounds.Add(1)*stepsInRound+offset, n) })
		stepsBefore += uint64(n)
	}
	return w
}
