package kernel

import (
	"github.com/varflow/varflow/tensor"
)

var portable = &set{
	name: "portable",
	f32:  portableFloats[float32](),
	f64:  portableFloats[float64](),
	f16: halfSet{
		widen: func(dst []float32, src []uint16) {
			for i, x := range src {
				dst[i] = tensor.Float16(x).Float32()
			}
		},
		narrow: func(dst []uint16, src []float32) {
			for i, x := range src {
				dst[i] = tensor.ToFloat16(x).Bits()
			}
		},
	},
	bf16: halfSet{
		widen: func(dst []float32, src []uint16) {
			for i, x := range src {
				dst[i] = tensor.BFloat16(x).Float32()
			}
		},
		narrow: func(dst []uint16, src []float32) {
			for i, x := range src {
				dst[i] = uint16(tensor.ToBFloat16(x))
			}
		},
	},
}

func portableFloats[T float]() floatSet[T] {
	return floatSet[T]{
		combine: portableOps[T](), scale: scale[T], divide: divide[T],
		descents: portableDescents[T](), largest: largest[T], addSquares: addSquares[T],
	}
}

func portableOps[T number]() [opCount]pairwise[T] {
	return [opCount]pairwise[T]{Sum: add[T], Min: least[T], Max: greatest[T], Product: multiply[T]}
}

func add[T number](dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func multiply[T number](dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = a[i] * b[i]
	}
}

func least[T number](dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = min(a[i], b[i])
	}
}

func greatest[T number](dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = max(a[i], b[i])
	}
}

func scale[T float](dst, src []T, by T) {
	for i, x := range src {
		dst[i] = x * by
	}
}

func divide[T float](dst, src []T, by T) {
	for i, x := range src {
		dst[i] = x / by
	}
}
