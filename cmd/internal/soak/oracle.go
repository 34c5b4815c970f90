package main

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// cell is what a tensor holds once the steps so far have run.
type cell struct {
	pattern
	failed bool
}

// family is tensors of one shape and their key in the store, with what the oracle knows of them on every rank.
type family struct {
	key string
	// rows is 1, or whole patterns.
	rows     int
	tensors  [3]*tensor.Tensor
	gathered horovod.Output

	cells [3][]cell // by tensor and rank
	keyState
	spoiled []bool // by rank: a pull would fail
}

// keyState is what a checkpoint of the store has of one key.
type keyState struct {
	stored    pattern
	residuals [maxRanks]pattern
}

func newFamily(rows, ranks int, newTensor func(rows int) *tensor.Tensor) *family {
	f := &family{key: fmt.Sprint(rows, " rows"), rows: rows, spoiled: make([]bool, ranks)}
	for i := range f.tensors {
		f.tensors[i], f.cells[i] = newTensor(rows), make([]cell, ranks)
	}
	return f
}

func (f *family) elements() int { return f.rows * rowLength }

// isLarge tells whether a tensor's values have grown so far that further sums could overflow a half float. An infinity
// would also hide any wrong value that is added to it.
func (f *family) isLarge(i int) bool {
	const limit = 16
	return slices.ContainsFunc(f.cells[i], func(c cell) bool { return slices.Max(c.pattern[:]) > limit || slices.Min(c.pattern[:]) < -limit })
}

// reduce combines the cells in rank order.
func reduce(cells []cell, combine func(a, b float32) float32) cell {
	all := cells[0]
	for _, c := range cells[1:] {
		all = cell{all.with(c.pattern, combine), all.failed || c.failed}
	}
	return all
}

func anyFailed(cells []cell) bool {
	return slices.ContainsFunc(cells, func(c cell) bool { return c.failed })
}

// overwrite gives c the result of an op. One that fails leaves the data as it was.
func (c *cell) overwrite(result cell) {
	if c.failed = result.failed; !c.failed {
		c.pattern = result.pattern
	}
}
