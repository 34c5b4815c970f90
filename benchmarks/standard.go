package benchmarks

import (
	"math/rand/v2"
	"slices"
)

// Standard returns the six standard workloads.
func Standard() []Workload {
	return []Workload{Chain(), Independent(), Fan(), Stencil(), Random(), Trip()}
}

// Chain has every op write one variable.
func Chain() Workload { return Workload{Name: "chain", Ops: []Op{{Writes: []int{0}}}} }

// Trip pushes one op and waits for it.
func Trip() Workload { return Workload{Name: "trip", Ops: Chain().Ops, Trip: true} }

// Independent has its writes go round 1,024 variables.
func Independent() Workload {
	w := Workload{Name: "independent"}
	for v := range 1024 {
		w.Ops = append(w.Ops, Op{Writes: []int{v}})
	}
	return w
}

// Fan has one writer and then 64 readers.
func Fan() Workload {
	return Workload{Name: "fan", Ops: append([]Op{{Writes: []int{0}}}, slices.Repeat([]Op{{Reads: []int{0}}}, 64)...)}
}

// Stencil is a three-point stencil, 16 wide, between two buffers.
func Stencil() Workload {
	const width = 16
	w := Workload{Name: "stencil"}
	for _, from := range []int{0, width} {
		for x := range width {
			op := Op{Writes: []int{width - from + x}}
			for neighbour := max(x-1, 0); neighbour <= min(x+1, width-1); neighbour++ {
				op.Reads = append(op.Reads, from+neighbour)
			}
			w.Ops = append(w.Ops, op)
		}
	}
	return w
}

// Random has each op read two of 100 variables and write a third.
func Random() Workload {
	w := Workload{Name: "random"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 4096 {
		v := slices.Clone(random.Perm(100)[:3])
		w.Ops = append(w.Ops, Op{Reads: v[:2], Writes: v[2:]})
	}
	return w
}
