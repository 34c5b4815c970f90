package main

import (
	"math/rand/v2"

	"github.com/varflow/varflow/tensor"
)

// selection names rows of a key, with repeats and in no order. Row i of each pattern stands for row selection[i] of the
// same pattern, so the results of sparse calls repeat as all other tensors do.
type selection []int

func newSelection(random *rand.Rand, f *family) selection {
	s := make(selection, min(f.rows, patternRows))
	for i := range s {
		s[i] = random.IntN(len(s))
	}
	return s
}

// indices returns a tensor with an index for each of so many rows.
func (s selection) indices(rows int) *tensor.Tensor {
	indices := make([]int32, rows)
	for i := range indices {
		indices[i] = int32(i - i%patternRows + s[i%patternRows])
	}
	return tensor.Wrap(indices, rows)
}

// scatter gives the value for which a PushRows of src stands.
func (s selection) scatter(src pattern) (dense pattern) {
	for i, row := range s {
		combineInto(dense.row(row), src.row(i), add)
	}
	return dense
}

// lookUp gives the result of LookUpRows.
func (s selection) lookUp(stored pattern) (rows pattern) {
	for i, row := range s {
		copy(rows.row(i), stored.row(row))
	}
	return rows
}

// keep gives the result of PullRows.
func (s selection) keep(stored pattern) (kept pattern) {
	for _, row := range s {
		copy(kept.row(row), stored.row(row))
	}
	return kept
}
