package tensortest

import (
	"math/rand/v2"

	"github.com/varflow/varflow/tensor"
)

// StoredDTypes returns every dtype that has no arithmetic.
func StoredDTypes() (stored []tensor.DType) {
	for dtype := tensor.F16; dtype.Size() > 0; dtype++ {
		if !dtype.HasArithmetic() {
			stored = append(stored, dtype)
		}
	}
	return stored
}

// Noise returns a tensor of random bytes that depend only on the seed. They include NaNs and bools other than 0 and 1,
// so code that interprets what it should only move is likely to change them.
func Noise(seed int, dtype tensor.DType, shape ...int) *tensor.Tensor {
	t := tensor.Zeros(dtype, shape...)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(t.Buffer().Bytes()) // It never fails.
	return t
}
