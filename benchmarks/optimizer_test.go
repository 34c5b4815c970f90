package benchmarks

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// BenchmarkLargeAdamStep shows what spreading one op over the workers gains, and what half floats cost.
func BenchmarkLargeAdamStep(b *testing.B) {
	const n = 1 << 20
	for _, dtype := range []tensor.DType{tensor.F32, tensor.BF16} {
		for _, workers := range slices.Compact([]int{1, runtime.GOMAXPROCS(0)}) {
			b.Run(fmt.Sprintf("dtype=%v/workers=%d", dtype, workers), func(b *testing.B) {
				ctx := b.Context()
				e, err := engine.New(engine.Config{Workers: workers})
				require.NoError(b, err)
				defer e.Close(ctx)
				adam, err := optim.NewAdam(optim.Config{LearningRate: 0.001, MasterWeights: true})
				require.NoError(b, err)
				w, grad := tensor.Zeros(dtype, n), tensor.Zeros(dtype, n)
				linalg.Fill(ctx, e, grad, 1)
				for b.Loop() {
					adam.Step(ctx, e, "w", w, grad)
					require.NoError(b, e.Wait(ctx, w))
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/n, "ns/weight")
			})
		}
	}
}
