package benchmarks

import (
	"fmt"
	"math/bits"
)

// The patterns of Task Bench are grids of points in steps, in which a point depends on some of the step before.
//
// Each point of each step writes a variable of its own. With two buffers in turn, as in Stencil, a write would also wait
// for the readers of the step before last, and that would add dependencies to all but the symmetric patterns.

// These limits keep a slip in an argument from taking all memory.
const maxPatternOps, maxPatternReads = 1 << 22, 1 << 26

// FFT is Task Bench's fft: steps rows of width ops. Op x follows ops x-d, x and x+d of the row before, where d doubles from
// 1 with each row, and is 1 again once it would reach width.
//
// In this and the other patterns, the ops are empty and the pusher waits after each round. Arguments that are less than 1,
// or ask for over 4 million ops or 64 million dependencies, give a workload that fails when it is used.
func FFT(width, steps int) Workload {
	distances := max(bits.Len(uint(width-1)), 1)
	inputs := func(step, x int) (first, last, stride int) {
		d := 1 << ((step - 1) % distances)
		return x - d, x + d, d
	}
	return pattern{name: "fft", width: width, steps: steps, mostInputs: 3, inputs: inputs}.workload()
}

// Tree is Task Bench's tree: steps rows, which double from one op until they have width. Op x follows op x/2 of the row
// before.
func Tree(width, steps int) Workload {
	inputs := func(_, x int) (first, last, stride int) {
		return x / 2, x / 2, 1
	}
	return pattern{name: "tree", width: width, steps: steps, mostInputs: 1, grows: true, inputs: inputs}.workload()
}

// AllToAll is Task Bench's all_to_all: steps rows of width ops, each of which follows the whole row before.
func AllToAll(width, steps int) Workload {
	inputs := func(_, _ int) (first, last, stride int) {
		return 0, width - 1, 1
	}
	return pattern{name: "all-to-all", width: width, steps: steps, mostInputs: width, inputs: inputs}.workload()
}

// Nearest is Task Bench's nearest: steps rows of width ops. Op x follows the radix ops around x in the row before, and
// fewer at the edges. An even radix has one more on the left. A radix of 3 makes a stencil, and one of 0 no dependencies.
func Nearest(width, steps, radix int) Workload {
	if radix < 0 {
		return Workload{Name: "nearest", invalid: fmt.Errorf("a radix of %d: want 0 or more", radix)}
	}
	inputs := func(_, x int) (first, last, stride int) {
		first = x - radix/2
		return max(first, 0), first + radix - 1, 1
	}
	return pattern{name: "nearest", width: width, steps: steps, mostInputs: min(radix, width), inputs: inputs}.workload()
}

type pattern struct {
	name         string
	width, steps int
	// grows makes the first row one op wide, and each further one twice as wide, up to width.
	grows bool
	// inputs gives the points of the row before that point x follows. Those outside that row are left out.
	inputs     func(step, x int) (first, last, stride int)
	mostInputs int
}

func (p pattern) check() error {
	switch {
	case p.width < 1 || p.steps < 1:
		return fmt.Errorf("a width of %d and %d steps: want at least 1 of each", p.width, p.steps)
	case p.width > maxPatternOps/p.steps:
		return fmt.Errorf("a width of %d and %d steps make over %d ops", p.width, p.steps, maxPatternOps)
	case p.mostInputs > maxPatternReads/(p.width*p.steps):
		return fmt.Errorf("a width of %d and %d steps make over %d dependencies", p.width, p.steps, maxPatternReads)
	}
	return nil
}

func (p pattern) workload() Workload {
	w := Workload{Name: p.name, WaitEachRound: true, invalid: p.check()}
	if w.invalid != nil {
		return w
	}
	var before, beforeWidth int // the first op of the row before, and its number of ops
	for step := range p.steps {
		row, width := len(w.Ops), p.width
		if p.grows {
			width = min(max(2*beforeWidth, 1), p.width)
		}
		for x := range width {
			op := Op{Writes: []int{row + x}}
			if step > 0 {
				first, last, stride := p.inputs(step, x)
				for input := first; input <= min(last, beforeWidth-1); input += stride {
					if input >= 0 {
						op.Reads = append(op.Reads, before+input)
					}
				}
			}
			w.Ops = append(w.Ops, op)
		}
		before, beforeWidth = row, width
	}
	return w
}
