package linalg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/varflow/varflow/internal/data/sgemm"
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
// AVX-512. Any other product is gonum's, and so is every product while [blas32.Use] has given gonum another BLAS.
func Gemm(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, tA, tB blas.Transpose, alpha float64, a, b *tensor.Tensor, beta float64) {
	gemm(ctx, p, "gemm", dst, tA, tB, alpha, a, b, beta)
}

func gemm(ctx context.Context, p ops.Pusher, name string, dst *tensor.Tensor, tA, tB blas.Transpose, alpha float64, a, b *tensor.Tensor, beta float64) {
	write := vars.Write
	if beta == 0 {
		write = vars.Overwrite
	}
	m, n, k, invalid := checkProduct(dst, tA, tB, a, b)
	push(ctx, p, name, invalid, func(ctx context.Context) {
		switch {
		case a.Len() == 0 && beta == 0: // gonum refuses a matrix with rows and no columns
			clear(dst.Buffer().Bytes())
		case a.Len() == 0 || b.Len() == 0:
			scale(dst.Buffer(), beta)
		case dst.DType() == tensor.F32:
			sgemm.Gemm(ctx, tA, tB, float32(alpha), operand32(a, tA, m, k), operand32(b, tB, k, n),
				float32(beta), operand32(dst, blas.NoTrans, m, n))
		default:
			blas64.Gemm(tA, tB, alpha, general64(a), general64(b), beta, general64(dst))
		}
	}, vars.Read(a), vars.Read(b), write(dst))
}

// operand32 is [General32] for a tensor that is known to be height by width once it is transposed as t says.
// Asking the tensor for its shape would allocate, which takes longer than a tiny product.
func operand32(x *tensor.Tensor, t blas.Transpose, height, width int) blas32.General {
	if t != blas.NoTrans {
		height, width = width, height
	}
	return blas32.General{Rows: height, Cols: width, Stride: width, Data: tensor.Data[float32](x)}
}

// checkProduct returns the shape of dst, m by n, and the number of terms in each of its elements.
func checkProduct(dst *tensor.Tensor, tA, tB blas.Transpose, a, b *tensor.Tensor) (m, n, k int, err error) {
	if err := checkFloats(dst, a, b); err != nil {
		return 0, 0, 0, err
	}
	left, right := a.Shape(), b.Shape()
	if len(left) != 2 || len(right) != 2 {
		return 0, 0, 0, fmt.Errorf("want two matrices, have %v and %v", a, b)
	}
	if err := errors.Join(transpose(left, tA), transpose(right, tB)); err != nil {
		return 0, 0, 0, err
	}
	if left[1] != right[0] || !slices.Equal(dst.Shape(), []int{left[0], right[1]}) {
		return 0, 0, 0, fmt.Errorf("shapes do not fit: %v = %v times %v", dst.Shape(), left, right)
	}
	if overlap(dst, a) || overlap(dst, b) {
		return 0, 0, 0, errOverlap
	}
	return left[0], right[1], left[1], nil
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
