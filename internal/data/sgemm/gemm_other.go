//go:build !amd64 || purego

package sgemm

import (
	"context"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// kernel stands for the assembly, of which this build has none. It is here so that the callers compile.
type kernel struct{ name string }

var kernels []*kernel

func (*kernel) gemm(_ context.Context, tA, tB blas.Transpose, alpha float32, a, b blas32.General, beta float32, c blas32.General) {
	blas32.Gemm(tA, tB, alpha, a, b, beta, c)
}
