//go:build !purego

package kernel

import "unsafe"

// This file joins the assembly of a training step to the portable twins, which take the elements that fill no vector.

//go:noescape
func plainF32(w, grad, m, v unsafe.Pointer, n int, c coefficients[float32])

//go:noescape
func plainF64(w, grad, m, v unsafe.Pointer, n int, c coefficients[float64])

//go:noescape
func momentumF32(w, grad, m, v unsafe.Pointer, n int, c coefficients[float32])

//go:noescape
func momentumF64(w, grad, m, v unsafe.Pointer, n int, c coefficients[float64])

//go:noescape
func adamF32(w, grad, m, v unsafe.Pointer, n int, c coefficients[float32])

//go:noescape
func adamF64(w, grad, m, v unsafe.Pointer, n int, c coefficients[float64])

//go:noescape
func largestF32(dst, src unsafe.Pointer, n int)

//go:noescape
func largestF64(dst, src unsafe.Pointer, n int)

//go:noescape
func squaresF32(dst, src unsafe.Pointer, n int)

//go:noescape
func squaresF64(dst, src unsafe.Pointer, n int)

type descentAsm[T float] func(w, grad, m, v unsafe.Pointer, n int, c coefficients[T])

func vectorDescents[T float](plain, momentum, adam descentAsm[T]) (descents [formulaCount]descent[T]) {
	twins := portableDescents[T]()
	for formula, asm := range map[Formula]descentAsm[T]{Plain: plain, Momentum: momentum, Adam: adam} {
		descents[formula] = func(c coefficients[T], w, grad, m, v []T) {
			vectors, n := split[T](len(w))
			// Slicing here also checks the lengths, which the assembly cannot.
			gradTail, mTail, vTail := grad[n:len(w)], m, v
			if formula != Plain {
				mTail = m[n:len(w)]
			}
			if formula == Adam {
				vTail = v[n:len(w)]
			}
			if vectors > 0 {
				asm(address(w), address(grad), address(m), address(v), vectors, c)
			}
			twins[formula](c, w[n:], gradTail, mTail, vTail)
		}
	}
	return descents
}

func vectorLargest[T float](asm func(dst, src unsafe.Pointer, n int)) func(x []T) T {
	return func(x []T) T {
		const vectorsInGroup = 4
		group := vectorsInGroup * vectorBytes / int(unsafe.Sizeof(T(0)))
		groups := len(x) / group
		if groups == 0 {
			return largest(x)
		}
		var lanes [vectorBytes / 4]T // of float64, the assembly fills half
		asm(unsafe.Pointer(&lanes), address(x), groups)
		return max(largest(lanes[:]), largest(x[groups*group:]))
	}
}

func vectorSquares[T float](asm func(dst, src unsafe.Pointer, n int)) func(sums partialSums, x []T) partialSums {
	return func(sums partialSums, x []T) partialSums {
		groups := len(x) / len(sums)
		if groups > 0 {
			asm(unsafe.Pointer(&sums), address(x), groups)
		}
		return addSquares(sums, x[groups*len(sums):])
	}
}
