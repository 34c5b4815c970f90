package kernel

import (
	"unsafe"

	"github.com/varflow/varflow/tensor"
)

// Widen converts half floats to float32.
func Widen(dst []float32, src tensor.Buffer) {
	active.half(src.DType()).widen(dst, view[uint16](src.Bytes()))
}

// Narrow rounds src to the half floats of dst.
func Narrow(dst tensor.Buffer, src []float32) {
	active.half(dst.DType()).narrow(view[uint16](dst.Bytes()), src)
}

// Fill sets every element of dst to value. An integer dtype must be able to hold it.
func Fill(dst tensor.Buffer, value float64) {
	b := dst.Bytes()
	if len(b) == 0 {
		return
	}
	switch dst.DType() {
	case tensor.F16, tensor.BF16:
		Narrow(dst.Slice(0, 1), []float32{float32(value)})
	case tensor.F32:
		view[float32](b)[0] = float32(value)
	case tensor.F64:
		view[float64](b)[0] = value
	case tensor.I8, tensor.U8:
		b[0] = byte(int(value))
	case tensor.I32:
		view[int32](b)[0] = int32(value)
	case tensor.I64:
		view[int64](b)[0] = int64(value)
	}
	for filled := dst.DType().Size(); filled < len(b); filled *= 2 {
		copy(b[filled:], b[:filled])
	}
}

// Overlap tells whether a and b share a byte.
func Overlap(a, b []byte) bool {
	if len(a) == 0 || len(b) == 0 {
		return false
	}
	pa, pb := uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&b[0]))
	return pa < pb+uintptr(len(b)) && pb < pa+uintptr(len(a))
}

// Same tells whether a and b are the very same memory.
func Same(a, b []byte) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// Shifted tells whether a and b overlap without being the same, which element-wise routines cannot handle.
func Shifted(a, b []byte) bool { return Overlap(a, b) && !Same(a, b) }

// Divide turns a float32 or float64 sum of n terms into their average.
func Divide(sum tensor.Buffer, n int) {
	if sum.DType() == tensor.F32 {
		active.f32.divideBy(view[float32](sum.Bytes()), n)
	} else {
		active.f64.divideBy(view[float64](sum.Bytes()), n)
	}
}
