package dataparallel

import (
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"

	"github.com/varflow/varflow/tensor"
)

// dtypeOf has the dtypes of GoMLX that varflow has too. Any other gives the zero DType.
var dtypeOf = map[dtypes.DType]tensor.DType{
	dtypes.Float16: tensor.F16, dtypes.BFloat16: tensor.BF16, dtypes.Float32: tensor.F32, dtypes.Float64: tensor.F64,
	dtypes.Int8: tensor.I8, dtypes.Int16: tensor.I16, dtypes.Int32: tensor.I32, dtypes.Int64: tensor.I64,
	dtypes.Uint8: tensor.U8, dtypes.Uint16: tensor.U16, dtypes.Uint32: tensor.U32, dtypes.Uint64: tensor.U64,
	dtypes.Bool: tensor.Bool, dtypes.Complex64: tensor.C64,
}

func isFloat(t *tensors.Tensor) bool { return dtypeOf[t.DType()].IsFloat() }

// lend is MutableBytes that also takes an empty tensor.
func lend(t *tensors.Tensor, use func(data []byte)) error {
	if t.Size() == 0 {
		use(nil)
		return nil
	}
	return t.MutableBytes(use)
}

// copyOut copies t's bytes into dst. Unlike lend, it leaves the tensor's copy on a device valid.
func copyOut(dst []byte, t *tensors.Tensor) error {
	if t.Size() == 0 {
		return nil
	}
	return t.ConstBytes(func(data []byte) { copy(dst, data) })
}

func bytesOf(t *tensors.Tensor) ([]byte, error) {
	data := make([]byte, t.Shape().Memory())
	return data, copyOut(data, t)
}

func overwrite(t *tensors.Tensor, src []byte) error {
	return lend(t, func(data []byte) { copy(data, src) })
}

// setBytes overwrites a variable. One that a failed update has left without a value gets a new one.
func setBytes(v *mlcontext.Variable, src []byte) error {
	if !v.HasValue() {
		if err := v.SetValue(tensors.FromShape(v.Shape())); err != nil {
			return err
		}
	}
	value, err := v.Value()
	if err != nil {
		return err
	}
	return overwrite(value, src)
}

// mapFloats replaces each element of a tensor of floats with what fn makes of it, in order.
func mapFloats(t *tensors.Tensor, fn func(float64) float64) error {
	dtype := dtypeOf[t.DType()]
	return lend(t, func(data []byte) {
		switch b := tensor.BufferOfBytes(dtype, data); dtype {
		case tensor.F16:
			mapElements(b, func(x tensor.Float16) tensor.Float16 { return tensor.ToFloat16(float32(fn(float64(x.Float32())))) })
		case tensor.BF16:
			mapElements(b, func(x tensor.BFloat16) tensor.BFloat16 { return tensor.ToBFloat16(float32(fn(float64(x.Float32())))) })
		case tensor.F32:
			mapElements(b, func(x float32) float32 { return float32(fn(float64(x))) })
		default:
			mapElements(b, fn)
		}
	})
}

func mapElements[T tensor.Element](b tensor.Buffer, fn func(T) T) {
	elements := tensor.Elements[T](b)
	for i, x := range elements {
		elements[i] = fn(x)
	}
}

func zerosLike(variables []*mlcontext.Variable) []*tensors.Tensor {
	zeros := make([]*tensors.Tensor, len(variables))
	for i, v := range variables {
		zeros[i] = tensors.FromShape(v.Shape())
	}
	return zeros
}

// withRows returns a shape, which is not a scalar's, with another first dimension.
func withRows(shape shapes.Shape, rows int) shapes.Shape {
	return shapes.Make(shape.DType, slices.Concat([]int{rows}, shape.Dimensions[1:])...)
}

// finalize gives the memory back to the back end sooner than the garbage collector would.
func finalize(lists ...[]*tensors.Tensor) {
	for _, t := range slices.Concat(lists...) {
		if t != nil {
			_ = t.FinalizeAll()
		}
	}
}
