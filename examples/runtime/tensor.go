package main

import (
	"context"
	"fmt"
	"math"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Tensor is a matrix of float32. It embeds its variable, so ops name the tensor itself in their accesses.
type Tensor struct {
	vars.Var
	runtime    *Runtime
	rows, cols int
	// data is guarded by the variable. The op that writes it takes the memory, so a tensor that is still waiting for its
	// turn, or whose op was skipped, costs none.
	data []float32
}

func (r *Runtime) newTensor(name string, rows, cols int) *Tensor {
	t := &Tensor{runtime: r, rows: rows, cols: cols}
	t.SetName(name)
	return t
}

// Load returns a tensor that fill writes, on a worker.
func (r *Runtime) Load(ctx context.Context, name string, rows, cols int, fill func(data []float32) error) *Tensor {
	t := r.newTensor(name, rows, cols)
	r.engine.Push(ctx, ops.Op{Name: "load " + name, Run: func(context.Context) error { return fill(t.allocate()) }}, vars.Overwrite(t))
	return t
}

// allocate keeps the memory that t has, since an op that is replayed writes it again.
func (t *Tensor) allocate() []float32 {
	if t.data == nil {
		t.data = t.runtime.memory.get(t.rows * t.cols)
	}
	return t.data
}

// Free returns the memory to the pool once the ops pushed so far have used it, whether or not they succeed.
func (t *Tensor) Free(ctx context.Context) {
	t.runtime.engine.Free(ctx, t, func() {
		t.runtime.memory.put(t.data)
		t.data = nil
	})
}

// CopyTo pushes an op that copies the elements into dst, which the caller may read once that op has ended.
func (t *Tensor) CopyTo(ctx context.Context, dst []float32) {
	t.runtime.engine.Push(ctx, ops.Op{Name: "copy out", Run: func(context.Context) error {
		copy(dst, t.data)
		return nil
	}}, vars.Read(t))
}

// CheckFinite lets an engine with DetectAnomalies look at what an op has written.
func (t *Tensor) CheckFinite(context.Context) error {
	for i, x := range t.data {
		if math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) {
			return fmt.Errorf("%v in row %d is %w", x, i/t.cols, vars.ErrNotFinite)
		}
	}
	return nil
}

func (t *Tensor) matrix() blas32.General {
	return blas32.General{Rows: t.rows, Cols: t.cols, Stride: t.cols, Data: t.data}
}

// String gives the shape.
func (t *Tensor) String() string { return fmt.Sprintf("%dx%d", t.rows, t.cols) }
