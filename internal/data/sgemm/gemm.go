package sgemm

import (
	"context"
	"fmt"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/gonum"
)

// Gemm sets c = alpha a b + beta c, with a and b transposed as tA and tB say. It takes the arguments of [blas32.Gemm],
// and likewise panics if they do not fit. c must not overlap a or b.
//
// If ctx is an op's, a large product is spread over the op's workers.
func Gemm(ctx context.Context, tA, tB blas.Transpose, alpha float32, a, b blas32.General, beta float32, c blas32.General) {
	if len(kernels) == 0 || userHasBLAS() {
		blas32.Gemm(tA, tB, alpha, a, b, beta, c)
		return
	}
	kernels[0].gemm(ctx, tA, tB, alpha, a, b, beta, c)
}

// Name says what [Gemm] would use now: "AVX-512", "AVX2", "gonum", or the type of the BLAS given to [blas32.Use].
func Name() string {
	switch {
	case userHasBLAS():
		return fmt.Sprintf("%T", blas32.Implementation())
	case len(kernels) == 0:
		return "gonum"
	}
	return kernels[0].name
}

// userHasBLAS tells whether gonum's own BLAS has been replaced. It compares the exact type, because a replacement
// often embeds gonum's to get the routines that it lacks.
func userHasBLAS() bool {
	_, own := blas32.Implementation().(gonum.Implementation)
	return !own
}
