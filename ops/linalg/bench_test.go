package linalg_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

// BenchmarkMatMul times a product as an op, on one worker and on one for each core.
func BenchmarkMatMul(b *testing.B) {
	for _, n := range []int{64, 256, 512, 2048} {
		for _, workers := range slices.Compact([]int{1, runtime.GOMAXPROCS(0)}) {
			b.Run(fmt.Sprintf("n=%d/workers=%d", n, workers), func(b *testing.B) { benchmarkMatMul(b, n, workers) })
		}
	}
}

func benchmarkMatMul(b *testing.B, n, workers int) {
	ctx := b.Context()
	e, err := engine.New(engine.Config{Workers: workers})
	require.NoError(b, err)
	x, y, z := random(1, n, n), random(2, n, n), tensor.New[float32](n, n)
	for b.Loop() {
		linalg.MatMul(ctx, e, z, x, y)
		require.NoError(b, e.Wait(ctx, z))
	}
	b.ReportMetric(2*float64(n)*float64(n*n)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
	require.NoError(b, e.Close(ctx))
}
