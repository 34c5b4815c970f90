//go:build !purego

package kernel

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// The assembly takes n, a positive number of whole vectors. A half float's vector is 16 bytes, and any other 32.
const vectorBytes = 32

//go:noescape
func addF32(dst, a, b unsafe.Pointer, n int)

//go:noescape
func addF64(dst, a, b unsafe.Pointer, n int)

//go:noescape
func mulF32(dst, a, b unsafe.Pointer, n int)

//go:noescape
func mulF64(dst, a, b unsafe.Pointer, n int)

//go:noescape
func minF32(dst, a, b unsafe.Pointer, n int)

//go:noescape
func minF64(dst, a, b unsafe.Pointer, n int)

//go:noescape
func maxF32(dst, a, b unsafe.Pointer, n int)

//go:noescape
func maxF64(dst, a, b unsafe.Pointer, n int)

//go:noescape
func scaleF32(dst, src unsafe.Pointer, n int, by float32)

//go:noescape
func scaleF64(dst, src unsafe.Pointer, n int, by float64)

//go:noescape
func divideF32(dst, src unsafe.Pointer, n int, by float32)

//go:noescape
func divideF64(dst, src unsafe.Pointer, n int, by float64)

//go:noescape
func widenF16(dst, src unsafe.Pointer, n int)

//go:noescape
func narrowF16(dst, src unsafe.Pointer, n int)

//go:noescape
func widenBF16(dst, src unsafe.Pointer, n int)

//go:noescape
func narrowBF16(dst, src unsafe.Pointer, n int)

func hasF16C() bool

func fastest() *set {
	if !cpu.X86.HasAVX2 || !hasF16C() {
		return portable
	}
	p := portable
	return &set{
		name: "AVX2",
		f32: floatSet[float32]{
			combine: vectorOps(p.f32.combine, addF32, minF32, maxF32, mulF32),
			scale:   withScalar(scaleF32, p.f32.scale),
			divide:  withScalar(divideF32, p.f32.divide),

			descents:   vectorDescents(plainF32, momentumF32, adamF32),
			largest:    vectorLargest[float32](largestF32),
			addSquares: vectorSquares[float32](squaresF32),
		},
		f64: floatSet[float64]{
			combine: vectorOps(p.f64.combine, addF64, minF64, maxF64, mulF64),
			scale:   withScalar(scaleF64, p.f64.scale),
			divide:  withScalar(divideF64, p.f64.divide),

			descents:   vectorDescents(plainF64, momentumF64, adamF64),
			largest:    vectorLargest[float64](largestF64),
			addSquares: vectorSquares[float64](squaresF64),
		},
		f16:  halfSet{converting(widenF16, p.f16.widen), converting(narrowF16, p.f16.narrow)},
		bf16: halfSet{converting(widenBF16, p.bf16.widen), converting(narrowBF16, p.bf16.narrow)},
	}
}

func address[T number](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// split returns the whole vectors in n elements of T, and the elements that they cover.
func split[T float](n int) (vectors, covered int) {
	lanes := vectorBytes / int(unsafe.Sizeof(T(0)))
	return n / lanes, n / lanes * lanes
}

type pairwiseAsm func(dst, a, b unsafe.Pointer, n int)

func vectorOps[T float](twins [opCount]pairwise[T], sum, least, greatest, product pairwiseAsm) (ops [opCount]pairwise[T]) {
	for op, asm := range map[Op]pairwiseAsm{Sum: sum, Min: least, Max: greatest, Product: product} {
		tail := twins[op]
		ops[op] = func(dst, a, b []T) {
			a, b = a[:len(dst)], b[:len(dst)]
			vectors, n := split[T](len(dst))
			if vectors > 0 {
				asm(address(dst), address(a), address(b), vectors)
			}
			tail(dst[n:], a[n:], b[n:])
		}
	}
	return ops
}

func withScalar[T float](asm func(dst, src unsafe.Pointer, n int, by T), tail func(dst, src []T, by T)) func(dst, src []T, by T) {
	return func(dst, src []T, by T) {
		dst = dst[:len(src)]
		vectors, n := split[T](len(src))
		if vectors > 0 {
			asm(address(dst), address(src), vectors, by)
		}
		tail(dst[n:], src[n:], by)
	}
}

func converting[D, S number](asm func(dst, src unsafe.Pointer, n int), tail func(dst []D, src []S)) func(dst []D, src []S) {
	return func(dst []D, src []S) {
		dst = dst[:len(src)]
		vectors, n := split[float32](len(src))
		if vectors > 0 {
			asm(address(dst), address(src), vectors)
		}
		tail(dst[n:], src[n:])
	}
}
