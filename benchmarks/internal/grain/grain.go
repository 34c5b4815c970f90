package grain

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// Spin does n steps of work, a nanosecond or two each, that touch no memory.
//
//go:noinline
func Spin(n int) {
	x := uint64(n)
	for range n {
		x = (x ^ x>>29) * 0x9e3779b97f4a7c15
	}
	runtime.KeepAlive(x == 0)
}

// StepTime measures one step of Spin, in nanoseconds.
func StepTime() float64 {
	const steps = 1 << 18
	best := time.Duration(math.MaxInt64)
	for range 10 {
		start := time.Now()
		Spin(steps)
		best = min(best, time.Since(start))
	}
	return float64(max(best, 1)) / steps // A coarse clock may not have moved.
}

// Mix is the work of op number id in a run that checks the order. It returns a hash of all that the op saw, and leaves it
// in the variables that the op writes. They are atomic, since a wrong scheduler may run conflicting ops at once.
func Mix(id int, values []atomic.Uint64, reads, writes []int) uint64 {
	h := uint64(id) + 1
	for _, v := range reads {
		h = h*31 + values[v].Load()
	}
	for _, v := range writes {
		h = h*31 + values[v].Load()
	}
	h = (h ^ h>>29) * 0x9e3779b97f4a7c15
	for _, v := range writes {
		values[v].Store(h)
	}
	return h
}

// Cycle returns ops, which must not be empty, cut or repeated to a length of n.
func Cycle[Op any](ops []Op, n int) []Op {
	return slices.Repeat(ops, (n+len(ops)-1)/len(ops))[:n]
}
