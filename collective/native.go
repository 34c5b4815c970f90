package collective

import (
	"errors"
	"slices"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// handled tells whether a back end's own collective has handled the call, well or badly.
func handled(err error) bool { return !errors.Is(err, errors.ErrUnsupported) }

// nativeBuffer returns b as a back end's own collective is given it. A back end need know only the dtypes that have
// arithmetic, so it moves the others as bytes.
func nativeBuffer(b tensor.Buffer) tensor.Buffer {
	if b.DType() == 0 || b.DType().HasArithmetic() {
		return b
	}
	return staging.As(tensor.U8, b)
}

// nativeCounts turns counts of elements of dtype into those that go with [nativeBuffer].
func nativeCounts(counts []int, dtype tensor.DType) []int {
	if dtype.HasArithmetic() {
		return slices.Clone(counts) // the group reuses its own
	}
	inBytes := make([]int, len(counts))
	for r, n := range counts {
		inBytes[r] = n * dtype.Size()
	}
	return inBytes
}
