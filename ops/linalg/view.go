package linalg

import (
	"fmt"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/mat"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Dense views a 2-D float64 tensor as a gonum matrix, without a copy. It may be used when tensor.Data may.
// It panics on any other tensor, on one that is on a device, and, as gonum does, on an empty one.
func Dense(t *tensor.Tensor) *mat.Dense {
	height, width := dimensions(t)
	return mat.NewDense(height, width, tensor.Data[float64](t))
}

// General32 is [Dense] for float32, which gonum offers only through BLAS.
func General32(t *tensor.Tensor) blas32.General {
	height, width := dimensions(t)
	return blas32.General{Rows: height, Cols: width, Stride: max(width, 1), Data: tensor.Data[float32](t)}
}

func general64(t *tensor.Tensor) blas64.General { return Dense(t).RawMatrix() }

// FromDense views a gonum matrix as a tensor with a variable of its own, without a copy.
// It panics if the matrix has gaps between its rows, as a slice of some of its columns does.
func FromDense(m *mat.Dense) *tensor.Tensor {
	raw := m.RawMatrix()
	return wrap(raw.Data, raw.Rows, raw.Cols, raw.Stride)
}

// FromGeneral32 is [FromDense] for float32.
func FromGeneral32(m blas32.General) *tensor.Tensor { return wrap(m.Data, m.Rows, m.Cols, m.Stride) }

func wrap[T float32 | float64](data []T, height, width, stride int) *tensor.Tensor {
	if height > 1 && width > 0 && stride != width {
		panic(fmt.Sprintf("linalg: a matrix with %d columns and stride %d is not dense", width, stride))
	}
	return tensor.Wrap(data[:height*width], height, width)
}

func dimensions(t *tensor.Tensor) (height, width int) {
	if err := staging.NeedHost(t); err != nil {
		panic("linalg: " + err.Error())
	}
	shape := t.Shape()
	if len(shape) != 2 {
		panic(fmt.Sprintf("linalg: %v is not a matrix", t))
	}
	return shape[0], shape[1]
}
