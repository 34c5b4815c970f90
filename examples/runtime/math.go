package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// MatMul returns t w, computed on the device.
func (t *Tensor) MatMul(ctx context.Context, w *Tensor) *Tensor {
	r := t.runtime
	out := r.newTensor("product", t.rows, w.cols)
	op := r.device.op("matmul", func() error {
		out.allocate()
		blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, t.matrix(), w.matrix(), 0, out.matrix())
		return nil
	})
	if t.cols != w.rows {
		op.Invalid = fmt.Errorf("cannot multiply %v by %v", t, w)
	}
	r.engine.Push(ctx, op, vars.Read(t), vars.Read(w), vars.Overwrite(out))
	return out
}

// Add returns t with the single row of bias added to each of its own.
func (t *Tensor) Add(ctx context.Context, bias *Tensor) *Tensor {
	op := ops.Op{Name: "add"}
	if bias.rows != 1 || bias.cols != t.cols {
		op.Invalid = fmt.Errorf("cannot add %v to the rows of %v", bias, t)
	}
	return t.mapRows(ctx, op, func(row []float32) error {
		blas32.Axpy(1, blas32.Vector{N: t.cols, Inc: 1, Data: bias.data}, blas32.Vector{N: t.cols, Inc: 1, Data: row})
		return nil
	}, vars.Read(bias))
}

// ReLU returns t with zeros for its negative elements.
func (t *Tensor) ReLU(ctx context.Context) *Tensor {
	return t.mapRows(ctx, ops.Op{Name: "relu"}, func(row []float32) error {
		for i, x := range row {
			row[i] = max(x, 0)
		}
		return nil
	})
}

var errNotFinite = errors.New("the scores are not finite")

// Softmax returns each row of t as probabilities.
func (t *Tensor) Softmax(ctx context.Context) *Tensor {
	return t.mapRows(ctx, ops.Op{Name: "softmax"}, func(row []float32) error {
		top, total := slices.Max(row), 0.0
		for i, x := range row {
			row[i] = float32(math.Exp(float64(x - top)))
			total += float64(row[i])
		}
		if math.IsNaN(total) {
			return errNotFinite
		}
		blas32.Scal(float32(1/total), blas32.Vector{N: len(row), Inc: 1, Data: row})
		return nil
	})
}

// mapRows returns a copy of t, each of whose rows change has altered, on the host.
func (t *Tensor) mapRows(ctx context.Context, op ops.Op, change func(row []float32) error, more ...vars.Access) *Tensor {
	out := t.runtime.newTensor(op.Name, t.rows, t.cols)
	op.Run = func(context.Context) error {
		copy(out.allocate(), t.data)
		for row := range slices.Chunk(out.data, t.cols) {
			if err := change(row); err != nil {
				return err
			}
		}
		return nil
	}
	t.runtime.engine.Push(ctx, op, append(more, vars.Read(t), vars.Overwrite(out))...)
	return out
}
