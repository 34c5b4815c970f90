package dataparallel

import (
	"context"
	"fmt"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// totals describes the batches of all ranks together.
type totals struct {
	weight float64
	loss   float64 // the mean, by weight
	ended  int     // the ranks whose dataset had no batch left
	rows   []int32 // by rank
}

// first returns the lowest rank that has samples.
func (all totals) first() int {
	return slices.IndexFunc(all.rows, func(rows int32) bool { return rows > 0 })
}

// addUp tells every rank about the others' batches. In the same all-reduce, it replaces each tensor of floats in values
// with the mean of the ranks', by weight. That is taken in float64, so a float32 that all ranks have alike keeps its bits.
func (r ranks) addUp(ctx context.Context, b *batch, values []*tensors.Tensor) (totals, error) {
	const weightAt, lossAt, endedAt, valuesAt = 0, 1, 2, 3
	sums := []float64{weightAt: b.weight, lossAt: b.weight * b.loss, endedAt: 0}
	if b.program == nil {
		sums[endedAt] = 1
	}
	floats := slices.DeleteFunc(slices.Clone(values), func(t *tensors.Tensor) bool { return !isFloat(t) })
	for _, t := range floats {
		if err := mapFloats(t, func(x float64) float64 { sums = append(sums, b.weight*x); return x }); err != nil {
			return totals{}, err
		}
	}
	rows := make([]int32, r.Size())
	rows[r.Rank()] = int32(b.rows)
	if err := r.sum(ctx, tensor.BufferOf(sums), tensor.BufferOf(rows)); err != nil {
		return totals{}, err
	}

	all := totals{weight: sums[weightAt], loss: sums[lossAt] / sums[weightAt], ended: int(sums[endedAt]), rows: rows}
	next := valuesAt
	for _, t := range floats {
		if err := mapFloats(t, func(float64) float64 { next++; return sums[next-1] / all.weight }); err != nil {
			return totals{}, err
		}
	}
	return all, nil
}

// adoptNonFloats gives the values that have no mean, such as counters, the bytes of the first rank that has samples.
func (r ranks) adoptNonFloats(ctx context.Context, values []*tensors.Tensor, all totals) error {
	values = slices.DeleteFunc(slices.Clone(values), isFloat)
	if len(values) == 0 {
		return nil
	}
	first, err := broadcast(ctx, r, all.first(), func() (data [][]byte, err error) {
		data = make([][]byte, len(values))
		for i := 0; i < len(values) && err == nil; i++ {
			data[i], err = bytesOf(values[i])
		}
		return data, err
	})
	if err != nil {
		return err
	}
	if !slices.EqualFunc(values, first, func(t *tensors.Tensor, data []byte) bool { return int(t.Shape().Memory()) == len(data) }) {
		return fmt.Errorf("%w: the model changes other variables than that of rank %d", collective.ErrMismatch, all.first())
	}
	for i, t := range values {
		if err := overwrite(t, first[i]); err != nil {
			return err
		}
	}
	return nil
}

// averageGradients replaces the batch's gradients with the mean of the ranks', by weight.
func (r ranks) averageGradients(ctx context.Context, b *batch, all totals) error {
	// The factor is relative to an even share. So it is usually 1, and half floats do not overflow in a sum.
	if factor := b.weight * float64(r.Size()) / all.weight; factor != 1 && factor != 0 {
		for _, gradient := range b.gradients {
			if err := mapFloats(gradient, func(x float64) float64 { return factor * x }); err != nil {
				return err
			}
		}
	}
	return r.average(ctx, b.gradients)
}

// rowLayout is the shape of one row of each label, and then of each prediction. Its fields are exported for gob.
type rowLayout struct {
	Labels int
	Shapes []shapes.Shape
}

func (b *batch) rowLayout() (rowLayout, error) {
	layout := rowLayout{Labels: len(b.labels)}
	for _, t := range slices.Concat(b.labels, b.predictions) {
		if t.Shape().IsScalar() || t.Shape().Dimensions[0] != b.rows {
			return layout, fmt.Errorf("metrics need labels and predictions with the first input's %d rows, and one is %v", b.rows, t.Shape())
		}
		layout.Shapes = append(layout.Shapes, withRows(t.Shape(), 1))
	}
	return layout, nil
}

// gather returns the labels and the predictions of all ranks, joined in rank order.
func (r ranks) gather(ctx context.Context, b *batch, all totals) (labels, predictions []*tensors.Tensor, err error) {
	// A rank with no samples has no other way to know the shapes.
	layout, err := broadcast(ctx, r, all.first(), b.rowLayout)
	if err != nil {
		return nil, nil, err
	}
	rowsBefore, rows := 0, 0
	for rank, n := range all.rows {
		if rank == r.Rank() {
			rowsBefore = rows
		}
		rows += int(n)
	}

	// Each rank fills its own rows and leaves the rest zero, so a sum of the bytes joins them. The session's all-gather is
	// an op, and a trainer has no engine by which to wait for one.
	buffers := make([]tensor.Buffer, len(layout.Shapes))
	for i, row := range layout.Shapes {
		buffers[i] = tensor.NewBuffer(tensor.U8, rows*int(row.Memory()))
	}
	if b.rows > 0 {
		own, err := b.rowLayout()
		if err != nil {
			return nil, nil, err
		}
		if own.Labels != layout.Labels || !slices.EqualFunc(own.Shapes, layout.Shapes, shapes.Shape.Equal) {
			return nil, nil, fmt.Errorf("%w: metrics need labels and predictions that differ only in their rows, and a row is %v here and %v on rank %d",
				collective.ErrMismatch, own.Shapes, layout.Shapes, all.first())
		}
		for i, t := range slices.Concat(b.labels, b.predictions) {
			if err := copyOut(buffers[i].Bytes()[rowsBefore*int(layout.Shapes[i].Memory()):], t); err != nil {
				return nil, nil, err
			}
		}
	}
	if err := r.sum(ctx, buffers...); err != nil {
		return nil, nil, err
	}

	joined := make([]*tensors.Tensor, len(buffers))
	for i, row := range layout.Shapes {
		joined[i] = tensors.FromShape(withRows(row, rows))
		if err := overwrite(joined[i], buffers[i].Bytes()); err != nil {
			return nil, nil, err
		}
	}
	return joined[:layout.Labels], joined[layout.Labels:], nil
}
