package linalg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/varflow/varflow/internal/sgemm"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// MatMul pushes dst = a b. dst must not overlap a or b.
func MatMul(ctx context.Context, p ops.Pusher, dst, a, b *tensor.Tensor) {
	gemm(ctx, p, "matmul", dst, blas.NoTrans, blas.NoTrans, 1, a, b, 0)
}

// Gemm pushes dst = alpha a b + beta dst, with a and b transposed as tA and tB say. dst must not overlap a or b.
// With beta 0 the op overwrites dst, and so heals it.
//
// On amd64 with AVX2 and FMA, a float32 product runs in varflow's own assembly, and a large one is spread over the
// workers of the op's pool. The bits of its result depend neither on their number nor on whether the processor has
// AVX-512. Any other product is gonum's, and so is every product while blas32.Use has given gonum another BLAS.
func Gemm(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, tA, tB blas.Transpose, alpha float64, a, b *tensor.Tensor, beta float64) {
	gemm(ctx, p, "gemm", dst, tA, tB, alpha, a, b, beta)
}

func gemm(ctx context.Context, p ops.Pusher, name string, dst *tensor.Tensor, tA, tB blas.Transpose, alpha float64, a, b *tensor.Tensor, beta float64) {
	write := vars.Write
	if beta == 0 {
		write = vars.Overwrite
	}
	push(ctx, p, name, checkProduct(dst, tA, tB, a, b), func(ctx context.Context) {
		switch {
		case a.Len() == 0 && beta == 0: // gonum refuses a matrix with rows and no columns
			clear(dst.Buffer().Bytes())
		case a.Len() == 0 || b.Len() == 0:
			scale(dst.Buffer(), beta)
		case dst.DType() == tensor.F32:
			sgemm.Gemm(ctx, tA, tB, float32(alpha), General32(a), General32(b), float32(beta), General32(dst))
		default:
			blas64.Gemm(tA, tB, alpha, general64(a), general64(b), beta, general64(dst))
		}
	}, vars.Read(a), vars.Read(b), write(dst))
}

func checkProduct(dst *tensor.Tensor, tA, tB blas.Transpose, a, b *tensor.Tensor) error {
	if err := checkFloats(dst, a, b); err != nil {
		return err
	}
	left, right := a.Shape(), b.Shape()
	if len(left) != 2 || len(right) != 2 {
		return fmt.Errorf("want two matrices, have %v and %v", a, b)
	}
	if err := errors.Join(transpose(left, tA), transpose(right, tB)); err != nil {
		return err
	}
	if left[1] != right[0] || !slices.Equal(dst.Shape(), []int{left[0], right[1]}) {
		return fmt.Errorf("shapes do not fit: %v = %v times %v", dst.Shape(), left, right)
	}
	if overlap(dst, a) || overlap(dst, b) {
		return errOverlap
	}
	return nil
}

func transpose(shape []int, t blas.Transpose) error {
	switch t {
	case blas.NoTrans:
	case blas.Trans, blas.ConjTrans:
		slices.Reverse(shape)
	default:
		return fmt.Errorf("unknown transpose %d", t)
	}
	return nil
}
