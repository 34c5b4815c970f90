package specimens

import (
	"math"
	"math/bits"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// numberFaults are native reductions that are right for small whole numbers, and wrong for some other values.
var numberFaults = []fault{{
	name: "min-drops-nan", base: inMemoryNative,
	text: "Min of float32 compares with <, and so drops a NaN from any rank but the first, although Min keeps a NaN.",
	patch: reducing(backend.Min, func(xs []float32) float32 {
		least := xs[0]
		for _, x := range xs[1:] {
			if x < least {
				least = x
			}
		}
		return least
	}),
}, {
	name: "sum-loses-negative-zero", base: overTCPNative,
	text:  "Sum of float64 starts from +0, so negative zeros add up to +0, although every back end gives the same bits.",
	patch: reducing(backend.Sum, func(xs []float64) float64 { return sum(append([]float64{0}, xs...)) }),
}, {
	name: "max-loses-negative-infinity", base: inMemoryNative,
	text:  "Max of float32 starts from the lowest finite number, and gives that where the ranks' maximum is -Inf.",
	patch: reducing(backend.Max, func(xs []float32) float32 { return max(-math.MaxFloat32, slices.Max(xs)) }),
}, {
	name: "sum-flushes-subnormals", base: inMemoryNative,
	text: "Sum of float32 flushes subnormal results to zero, although every back end gives the same bits.",
	patch: reducing(backend.Sum, func(xs []float32) float32 {
		total := sum(xs)
		if math.Abs(float64(total)) < 0x1p-126 {
			return total * 0 // The product keeps the sign.
		}
		return total
	}),
}, {
	name: "float16-saturates", base: inMemoryNative,
	text: "Sum of float16 clamps a finite overflow to 65504, although the float32 sum is to be rounded, to infinity.",
	patch: reducing(backend.Sum, func(xs []tensor.Float16) tensor.Float16 {
		total := wideSum(xs)
		if !math.IsInf(float64(total), 0) {
			total = min(max(total, -65504), 65504)
		}
		return tensor.ToFloat16(total)
	}),
}, {
	name: "float16-accumulates-in-half", base: overTCPNative,
	text: "Sum of float16 rounds after every rank, although half floats accumulate in float32 and are rounded once.",
	patch: reducing(backend.Sum, func(xs []tensor.Float16) tensor.Float16 {
		total := xs[0]
		for _, x := range xs[1:] {
			total = tensor.ToFloat16(total.Float32() + x.Float32())
		}
		return total
	}),
}, {
	name: "bfloat16-rounds-ties-away", base: inMemoryNative,
	text: "Sum of bfloat16 rounds a tie away from zero and not to even, although every back end gives the same bits.",
	patch: reducing(backend.Sum, func(xs []tensor.BFloat16) tensor.BFloat16 {
		return tensor.BFloat16((math.Float32bits(wideSum(xs)) + 0x8000) >> 16)
	}),
}, {
	name: "int64-sum-through-float64", base: inMemoryNative,
	text: "Sum of int64 is taken in float64, which rounds above 2^53, although integer sums are exact or wrap around.",
	patch: reducing(backend.Sum, func(xs []int64) int64 {
		var total float64
		for _, x := range xs {
			total += float64(x)
		}
		return int64(total)
	}),
}, {
	name: "int32-average-overflows", base: overTCPNative,
	text:  "Average of int32 divides a sum that has wrapped around, although it must divide the exact sum.",
	patch: reducing(backend.Average, func(xs []int32) int32 { return sum(xs) / int32(len(xs)) }),
}, {
	name: "int8-average-floors", base: inMemoryNative,
	text: "Average of int8 shifts when the ranks are a power of two, which rounds down and not toward zero as it must.",
	patch: reducing(backend.Average, func(xs []int8) int8 {
		total := 0
		for _, x := range xs {
			total += int(x)
		}
		if n := uint(len(xs)); bits.OnesCount(n) == 1 {
			return int8(total >> bits.TrailingZeros(n))
		}
		return int8(total / len(xs))
	}),
}, {
	name: "average-by-reciprocal", base: inMemoryNative,
	text:  "Average of float64 multiplies by 1/n, which changes the last bit, although it must divide the sum by n.",
	patch: reducing(backend.Average, func(xs []float64) float64 { return sum(xs) * (1 / float64(len(xs))) }),
}}

// reducing replaces one op for the dtype of T. combine is given one element from each rank, in rank order.
func reducing[T tensor.Element](op backend.ReduceOp, combine func(xs []T) T) patch {
	return func(e *end) {
		next, own := e.reduce, tensor.DTypeOf[T]()
		elements := func(data []byte) []T { return tensor.Elements[T](tensor.BufferOfBytes(own, data)) }
		e.reduce = func(dtype tensor.DType, asked backend.ReduceOp, dst []byte, operands [][]byte) {
			if dtype != own || asked != op {
				next(dtype, asked, dst, operands)
				return
			}
			var rows [][]T
			for _, operand := range operands {
				rows = append(rows, elements(operand))
			}
			results, xs := elements(dst), make([]T, len(rows))
			for i := range results {
				for rank, row := range rows {
					xs[rank] = row[i]
				}
				results[i] = combine(xs)
			}
		}
	}
}

func sum[T tensor.Element](xs []T) T {
	total := xs[0]
	for _, x := range xs[1:] {
		total += x
	}
	return total
}

// wideSum adds half floats in float32.
func wideSum[T interface{ Float32() float32 }](xs []T) float32 {
	total := xs[0].Float32()
	for _, x := range xs[1:] {
		total += x.Float32()
	}
	return total
}
