package grain

import (
	"math"
	"runtime"
	"slices"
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
	return float64(best) / steps
}

const (
	// Efficiency is the share of the workers' time that must go to the ops' work.
	Efficiency = 0.8
	// The bounds of the search.
	shortest, longest = 125 * time.Nanosecond, time.Millisecond
)

// Ops is how many ops of this length make a run of about 60 ms of work.
func Ops(length time.Duration) int { return int(min(max(60*time.Millisecond/length, 128), 100_000)) }

// Search returns the shortest op for which efficiency reaches Efficiency, or 0 if there is none. It doubles the length,
// and interpolates between the last two.
func Search(efficiency func(length time.Duration) (float64, error)) (time.Duration, error) {
	before := 0.0
	for length := shortest; length <= longest; length *= 2 {
		e, err := efficiency(length)
		switch {
		case err != nil:
			return 0, err
		case e >= Efficiency && length == shortest:
			return length, nil
		case e >= Efficiency:
			// The overhead per op is nearly constant, so the ratio of work to overhead grows in a straight line.
			odds := func(e float64) float64 { return e / (1 - min(e, 0.99)) }
			return time.Duration(float64(length/2) * (1 + (odds(Efficiency)-odds(before))/(odds(e)-odds(before)))), nil
		}
		before = e
	}
	return 0, nil
}

// Mix is the work of op number id in a run that checks the order. It returns a hash of all that the op saw.
func Mix(id int, values []uint64, reads, writes []int) uint64 {
	h := uint64(id) + 1
	for _, v := range reads {
		h = h*31 + values[v]
	}
	for _, v := range writes {
		h = h*31 + values[v]
	}
	h = (h ^ h>>29) * 0x9e3779b97f4a7c15
	for _, v := range writes {
		values[v] = h
	}
	return h
}

// Cycle returns ops, which must not be empty, cut or repeated to a length of n.
func Cycle[Op any](ops []Op, n int) []Op {
	return slices.Repeat(ops, (n+len(ops)-1)/len(ops))[:n]
}
