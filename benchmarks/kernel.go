package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// Kernel is a kind of made-up work, after those of Task Bench. The zero value computes in registers, equally long in
// every op.
type Kernel struct {
	// Memory, unless it is 0, makes the ops memory-bound. They stream through a buffer of this many bytes, at most 4 GiB,
	// each reading the next piece. So the working set stays the same however short the ops are.
	Memory int
	// Imbalance makes the ops uneven. Their lengths are spread evenly from 1-Imbalance/2 to 1+Imbalance/2 times the mean,
	// in a random order that is always the same. It lies between 0 and 2.
	Imbalance float64
}

const (
	// maxKernelMemory is far beyond any cache, and keeps a slip of the unit from taking all memory.
	maxKernelMemory int64 = 4 << 30
	// maxOpLength keeps counts of steps and sums of lengths from overflowing.
	maxOpLength = time.Hour
)

func (k Kernel) check() error {
	if k.Memory < 0 || int64(k.Memory) > maxKernelMemory {
		return fmt.Errorf("a kernel's memory of %d bytes: want 0 to 4 GiB", k.Memory)
	}
	if !(k.Imbalance >= 0 && k.Imbalance <= 2) {
		return fmt.Errorf("an imbalance of %v: want 0 to 2", k.Imbalance)
	}
	return nil
}

// Lasting returns w with k as the work of every op, so none is async. On average an op takes length, if it has a core to
// itself: its amount of work is fixed now, by timing k for some milliseconds.
//
// A length that is negative or over an hour, or a wrong kernel, gives a workload that fails when it is used.
func (w Workload) Lasting(length time.Duration, k Kernel) Workload {
	err := k.check()
	if length < 0 || length > maxOpLength {
		err = fmt.Errorf("ops of %v: want 0 to %v", length, maxOpLength)
	}
	if err != nil {
		w.invalid = err
		return w
	}
	return k.calibrate(1).apply(w, length)
}

// calibratedKernel is a kernel whose speed is known.
type calibratedKernel struct {
	imbalance float64
	memory    grain.Memory // nil for one that computes
	// stepTime is the nanoseconds of one step of work, which for a memory-bound kernel is one cache line.
	stepTime float64
}

// calibrate times the kernel on this many workers at once. That matters only if they share the memory's bandwidth.
func (k Kernel) calibrate(workers int) calibratedKernel {
	if k.Memory == 0 {
		return calibratedKernel{imbalance: k.Imbalance, stepTime: grain.StepTime()}
	}
	memory := grain.NewMemory(k.Memory)
	return calibratedKernel{imbalance: k.Imbalance, memory: memory, stepTime: memory.LineTime(workers)}
}

// apply gives w's ops their work, with lengths whose mean is length.
func (k calibratedKernel) apply(w Workload, length time.Duration) Workload {
	w.Ops = slices.Clone(w.Ops)
	steps := make([]int, len(w.Ops))
	var stepsInRound uint64
	for i, rank := range rand.New(rand.NewPCG(1, 2)).Perm(len(w.Ops)) {
		quantile := (float64(rank) + 0.5) / float64(len(w.Ops))
		own := float64(length) * (1 + (quantile-0.5)*k.imbalance)
		w.Ops[i].Async, w.Ops[i].length = nil, opLength{onWorker: time.Duration(own), known: true}
		steps[i] = int(own / k.stepTime)
		stepsInRound += uint64(steps[i])
	}

	if k.memory == nil {
		// Even ops share one function, as in Doing, or each would cost a large graph a cache miss.
		var spin func()
		for i, n := range steps {
			if i == 0 || n != steps[i-1] {
				spin = func() { grain.Spin(n) }
			}
			w.Ops[i].Run = spin
		}
		return w
	}
	var stepsBefore uint64
	for i, n := range steps {
		// The piece follows from the op's round, since a position that all ops shared would be a cache line to fight for.
		var rounds atomic.Uint64
		offset := stepsBefore
		w.Ops[i].Run = func() { k.memory.Stream(rounds.Add(1)*stepsInRound+offset, n) }
		stepsBefore += uint64(n)
	}
	return w
}
