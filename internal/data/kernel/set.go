package kernel

import (
	"unsafe"

	"github.com/varflow/varflow/tensor"
)

// Op is a way to combine elements.
type Op uint8

// The ops, numbered as collective's are.
const (
	Sum Op = iota
	Average
	Min
	Max
	Product

	opCount
)

// pairwise sets dst[i] = a[i] op b[i]. The three have one length, and dst may be a or b.
type pairwise[T number] func(dst, a, b []T)

// floatSet is the routines for one float type. Average is missing from combine: it is Sum and then divide.
type floatSet[T float] struct {
	combine [opCount]pairwise[T]
	scale   func(dst, src []T, by T)
	divide  func(dst, src []T, by T)

	descents   [formulaCount]descent[T]
	largest    func(x []T) T
	addSquares func(sums partialSums, x []T) partialSums
}

// halfSet converts between one half float type and float32.
type halfSet struct {
	widen  func(dst []float32, src []uint16)
	narrow func(dst []uint16, src []float32)
}

type set struct {
	name      string
	f32       floatSet[float32]
	f64       floatSet[float64]
	f16, bf16 halfSet
}

var active = fastest()

// Name says which routines this machine uses.
func Name() string { return active.name }

func (s *set) half(dtype tensor.DType) *halfSet {
	if dtype == tensor.F16 {
		return &s.f16
	}
	return &s.bf16
}

type (
	float   interface{ float32 | float64 }
	integer interface{ int8 | uint8 | int32 | int64 }
	number  interface{ float | integer | uint16 }
)

// view reinterprets bytes that are aligned for T.
func view[T number](b []byte) []T {
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), len(b)/int(unsafe.Sizeof(T(0))))
}
