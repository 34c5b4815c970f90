package safetensors

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/tensor"
)

// Layout is the dtype and shape of a tensor, in varflow's terms.
type Layout struct {
	DType tensor.DType
	Shape []int
}

// LayoutOf returns the layout of t.
func LayoutOf(t *tensor.Tensor) Layout { return Layout{t.DType(), t.Shape()} }

// Equal tells whether the dtypes and shapes are the same.
func (l Layout) Equal(other Layout) bool {
	return l.DType == other.DType && slices.Equal(l.Shape, other.Shape)
}

// Elements returns the number of elements.
func (l Layout) Elements() int {
	n := 1
	for _, d := range l.Shape {
		n *= d
	}
	return n
}

// Bytes returns the size of the data.
func (l Layout) Bytes() int { return l.Elements() * l.DType.Size() }

// CheckSize returns an error unless the size of the data is a number that an int can hold.
func (l Layout) CheckSize() error {
	bytes := l.DType.Size()
	for _, d := range l.Shape {
		if d < 0 || (d > 0 && bytes > math.MaxInt/d) {
			return errors.New("its shape is negative or too large")
		}
		bytes *= d
	}
	return nil
}

// Stacked returns the layout of a tensor that has so many rows of this layout.
func (l Layout) Stacked(rows int) Layout { return Layout{l.DType, append([]int{rows}, l.Shape...)} }

// WithRows returns the layout with another first dimension. It must have one.
func (l Layout) WithRows(rows int) Layout {
	return Layout{l.DType, append([]int{rows}, l.Shape[1:]...)}
}

func (l Layout) String() string { return fmt.Sprintf("%v%v", l.DType, l.Shape) }

// FileLayout is a layout in the terms of a file.
type FileLayout struct {
	DType string
	Shape []int
}

var dtypeNames = map[tensor.DType]string{
	tensor.F16: "F16", tensor.BF16: "BF16", tensor.F32: "F32", tensor.F64: "F64", tensor.C64: "C64", tensor.Bool: "BOOL",
	tensor.I8: "I8", tensor.I16: "I16", tensor.I32: "I32", tensor.I64: "I64",
	tensor.U8: "U8", tensor.U16: "U16", tensor.U32: "U32", tensor.U64: "U64",
	tensor.F8E4M3: "F8_E4M3", tensor.F8E4M3FNUZ: "F8_E4M3FNUZ", tensor.F8E8M0: "F8_E8M0",
	tensor.F8E5M2: "F8_E5M2", tensor.F8E5M2FNUZ: "F8_E5M2FNUZ", tensor.F4E2M1x2: "F4",
}

var dtypesByName = func() map[string]tensor.DType {
	byName := map[string]tensor.DType{}
	for dtype, name := range dtypeNames {
		byName[name] = dtype
	}
	return byName
}()

// FileLayout returns l as a file has it. A file counts 4-bit floats one by one, where a tensor counts pairs, so their last
// dimension is doubled.
func (l Layout) FileLayout() (FileLayout, error) {
	s := FileLayout{dtypeNames[l.DType], l.Shape}
	switch {
	case s.DType == "":
		return s, fmt.Errorf("safetensors has no %v", l.DType)
	case len(l.Shape) > maxDimensions:
		return s, fmt.Errorf("it has %d dimensions, and the limit is %d", len(l.Shape), maxDimensions)
	case l.DType == tensor.F4E2M1x2 && len(l.Shape) == 0:
		return s, fmt.Errorf("safetensors cannot hold a scalar of %v, which is two values", l.DType)
	case l.DType == tensor.F4E2M1x2:
		s.Shape = slices.Clone(l.Shape)
		s.Shape[len(s.Shape)-1] *= 2
	}
	return s, nil
}

// Layout is the inverse of [Layout.FileLayout]. It fails unless a tensor can have that layout.
func (s FileLayout) Layout() (Layout, error) {
	l := Layout{dtypesByName[s.DType], s.Shape}
	if l.DType == 0 {
		return l, fmt.Errorf("varflow has no dtype %.20q", s.DType)
	}
	if err := l.CheckSize(); err != nil {
		return l, err
	}
	if l.DType == tensor.F4E2M1x2 {
		last := len(l.Shape) - 1
		if last < 0 || l.Shape[last]%2 != 0 {
			return l, fmt.Errorf("varflow holds F4 in pairs, and the shape %v does not end in an even number", s.Shape)
		}
		l.Shape = slices.Clone(s.Shape)
		l.Shape[last] /= 2
	}
	return l, nil
}
