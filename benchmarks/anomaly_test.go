package benchmarks_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

// BenchmarkDetectAnomalies times an axpy, which does as little for each element as any op, and so is the mode's worst case.
func BenchmarkDetectAnomalies(b *testing.B) {
	for _, n := range []int{1, 1 << 18} {
		for _, on := range []bool{false, true} {
			b.Run(fmt.Sprintf("elements=%d/on=%v", n, on), func(b *testing.B) {
				ctx := context.Background()
				e, err := engine.New(engine.Config{DetectAnomalies: on})
				require.NoError(b, err)
				x, y := tensor.New[float32](n), tensor.New[float32](n)
				b.ReportAllocs()
				b.ResetTimer()
				for range b.N {
					linalg.Axpy(ctx, e, y, 1, x)
				}
				require.NoError(b, e.Close(ctx))
			})
		}
	}
}
