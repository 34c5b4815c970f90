package kernel

import (
	"math"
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

// Fill sets every element of dst to value. An integer dtype or Bool must be able to hold it. The floats of 8 bits or
// fewer can only be filled with zero bytes.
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
	case tensor.C64:
		copy(view[float32](b), []float32{float32(value), 0})
	case tensor.I8, tensor.U8, tensor.Bool:
		b[0] = byte(int(value))
	case tensor.I16, tensor.U16:
		view[uint16](b)[0] = uint16(int(value))
	case tensor.I32, tensor.U32:
		view[int32](b)[0] = int32(int64(value))
	case tensor.I64:
		view[int64](b)[0] = int64(value)
	case tensor.U64:
		view[int64](b)[0] = int64(uint64(value))
	default:
		if value != 0 {
			panic("kernel: " + dst.DType().String() + " has no arithmetic")
		}
		b[0] = 0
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

// Identity fills dst with the value that op leaves any other unchanged by. For Average it is that of Sum.
// The dtype must have arithmetic.
func Identity(dst tensor.Buffer, op Op) {
	switch b, size := dst.Bytes(), dst.DType().Size(); {
	case op == Product:
		Fill(dst, 1)
	case op == Min && dst.DType().IsFloat():
		Fill(dst, math.Inf(1))
	case op == Max && dst.DType().IsFloat():
		Fill(dst, math.Inf(-1))
	case op == Min && dst.DType() == tensor.U8:
		Fill(dst, math.MaxUint8)
	case op == Min || (op == Max && dst.DType() != tensor.U8):
		// The least signed integer is its sign bit alone, and the greatest is all the other bits.
		flip := map[Op]byte{Min: 0xff}[op]
		for i := range b {
			if b[i] = flip; i%size == size-1 {
				b[i] ^= 0x80
			}
		}
	default:
		Fill(dst, math.Copysign(0, -1))
	}
}

// Convert sets dst to src times factor. They are floats of any two dtypes, and the same memory only if of one.
// With one dtype and a factor of 1 it is a copy, which takes any dtype.
func Convert(dst, src tensor.Buffer, factor float64) {
	switch {
	case dst.DType() == src.DType() && factor == 1:
		copy(dst.Bytes(), src.Bytes())
		return
	case dst.DType() == tensor.F32 && src.DType() == tensor.F32:
		active.f32.scale(view[float32](dst.Bytes()), view[float32](src.Bytes()), float32(factor))
		return
	case dst.DType() == tensor.F64 && src.DType() == tensor.F64:
		active.f64.scale(view[float64](dst.Bytes()), view[float64](src.Bytes()), factor)
		return
	}
	room, _ := scratches.Get().(*scratch)
	defer scratches.Put(room)
	for from, block := 0, words[float32](&room.a); from < src.Len(); from += len(block) {
		to := min(from+len(block), src.Len())
		in, out, x := src.Slice(from, to), dst.Slice(from, to), block[:to-from]
		switch src.DType() {
		case tensor.F64:
			for i, value := range view[float64](in.Bytes()) {
				x[i] = float32(value * factor)
			}
		case tensor.F32:
			active.f32.scale(x, view[float32](in.Bytes()), float32(factor))
		default:
			Widen(x, in)
			active.f32.scale(x, x, float32(factor))
		}
		switch dst.DType() {
		case tensor.F64:
			for i, wide := 0, view[float64](out.Bytes()); i < len(x); i++ {
				wide[i] = float64(x[i])
			}
		case tensor.F32:
			copy(view[float32](out.Bytes()), x)
		default:
			Narrow(out, x)
		}
	}
}

// Accumulate adds x to sum, whose dtype is x's own, or float32 if x is of half floats.
func Accumulate(sum, x tensor.Buffer) {
	if x.DType() == tensor.F32 { // Rows are added one by one, so this case saves the allocation below.
		sums := view[float32](sum.Bytes())
		active.f32.combine[Sum](sums, sums, view[float32](x.Bytes()))
		return
	}
	if x.DType() == sum.DType() {
		both := [][]byte{sum.Bytes(), x.Bytes()}
		Reduce(sum.DType(), Sum, both[:1], both)
		return
	}
	room, _ := scratches.Get().(*scratch)
	defer scratches.Put(room)
	sums, block := view[float32](sum.Bytes()), words[float32](&room.a)
	for from := 0; from < len(sums); from += len(block) {
		to := min(from+len(block), len(sums))
		Widen(block, x.Slice(from, to))
		active.f32.combine[Sum](sums[from:to], sums[from:to], block)
	}
}

// Subtract sets dst to a - b. Neither may be shorter than dst, and a must not overlap it.
func Subtract(dst, a, b []float32) {
	active.f32.scale(dst, b[:len(dst)], -1)
	active.f32.combine[Sum](dst, a, dst)
}

// SliceIfAny is Slice that lets the zero Buffer pass.
func SliceIfAny(b tensor.Buffer, from, to int) tensor.Buffer {
	if b.DType() == 0 {
		return b
	}
	return b.Slice(from, to)
}

// IsHalf tells whether dtype is one of the two half floats.
func IsHalf(dtype tensor.DType) bool { return dtype == tensor.F16 || dtype == tensor.BF16 }

// Wide returns the dtype in which sums of dtype are taken.
func Wide(dtype tensor.DType) tensor.DType {
	if IsHalf(dtype) {
		return tensor.F32
	}
	return dtype
}
