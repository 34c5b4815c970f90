package kernel

import (
	"math"

	"github.com/varflow/varflow/tensor"
)

// Largest returns the greatest absolute value of float32 or float64 elements, or NaN if there is one among them.
func Largest(b tensor.Buffer) float64 { return active.largest(b) }

func (s *set) largest(b tensor.Buffer) float64 {
	if b.DType() == tensor.F32 {
		return float64(s.f32.largest(view[float32](b.Bytes())))
	}
	return s.f64.largest(view[float64](b.Bytes()))
}

func largest[T float](x []T) T {
	var top float64
	for _, value := range x {
		size := math.Abs(float64(value))
		if math.IsNaN(size) {
			return value
		}
		if size > top {
			top = size
		}
	}
	return T(top)
}

// SumSquares adds the squares of float32 or float64 elements in float64, in an order that depends only on their number.
func SumSquares(b tensor.Buffer) float64 { return active.sumSquares(b) }

// partialSums holds the sums of every sixteenth square, as four vectors do.
type partialSums [16]float64

func (s *set) sumSquares(b tensor.Buffer) (total float64) {
	var sums partialSums
	if b.DType() == tensor.F32 {
		sums = s.f32.addSquares(sums, view[float32](b.Bytes()))
	} else {
		sums = s.f64.addSquares(sums, view[float64](b.Bytes()))
	}
	for _, sum := range sums {
		total += sum
	}
	return total
}

func addSquares[T float](sums partialSums, x []T) partialSums {
	for i, value := range x {
		sums[i%len(sums)] += float64(float64(value) * float64(value))
	}
	return sums
}
