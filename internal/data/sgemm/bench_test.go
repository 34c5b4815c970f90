package sgemm

import (
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/blas/blas32"
)

// BenchmarkGemm times each kernel on one goroutine, beside gonum. Give -cpu 1 to keep gonum to one core too.
func BenchmarkGemm(b *testing.B) {
	shapes := append([]shape{
		{plain, plain, 512, 512, 512},
		{trans, plain, 512, 512, 512},
		{plain, trans, 512, 512, 512},
		{plain, plain, 2048, 2048, 2048},
		{plain, plain, 4, 4, 4},
		{plain, plain, 1, 1024, 1024},
		{plain, plain, 1024, 1, 1024},
	}, mnistShapes...)
	for _, s := range shapes {
		b.Run(s.String(), func(b *testing.B) {
			x, y, z := s.operands(rand.New(rand.NewPCG(1, 1)), 0)
			run := func(name string, gemm func()) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						gemm()
					}
					b.ReportMetric(float64(2*s.m*s.n*s.k)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
				})
			}
			ctx := b.Context()
			for _, k := range kernels {
				run(k.name, func() { k.gemm(ctx, s.tA, s.tB, 1, x, y, 0, z) })
			}
			run("gonum", func() { blas32.Gemm(s.tA, s.tB, 1, x, y, 0, z) })
		})
	}
}
