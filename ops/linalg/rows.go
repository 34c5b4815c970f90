package linalg

import (
	"context"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// AddRow pushes an op that adds the vector row to each row of the matrix dst, as a layer adds its bias.
func AddRow(ctx context.Context, p ops.Pusher, dst, row *tensor.Tensor) {
	push(ctx, p, "add row", checkRows(dst, row), func(context.Context) {
		addRows(dst, row, row.Len())
	}, vars.Read(row), vars.Write(dst))
}

// SumRows pushes an op that overwrites the vector dst with the sum of the rows of the matrix src.
func SumRows(ctx context.Context, p ops.Pusher, dst, src *tensor.Tensor) {
	push(ctx, p, "sum rows", checkRows(src, dst), func(context.Context) {
		clear(dst.Buffer().Bytes())
		addRows(dst, src, dst.Len())
	}, vars.Read(src), vars.Overwrite(dst))
}

func checkRows(matrix, row *tensor.Tensor) error {
	if err := checkFloats(matrix, row); err != nil {
		return err
	}
	if shape := matrix.Shape(); len(shape) != 2 || !slices.Equal(shape[1:], row.Shape()) {
		return fmt.Errorf("shapes do not fit: %v is not a row of %v", row, matrix)
	}
	if overlap(matrix, row) {
		return errOverlap
	}
	return nil
}

// addRows adds every row of src to every row of dst, in order. Either of them may be a single row.
// The dtype is looked at once, because doing so for each row would cost more than adding a short one.
func addRows(dst, src *tensor.Tensor, width int) {
	if dst.DType() == tensor.F32 {
		addRowsWith(blas32.Implementation().Saxpy, tensor.Data[float32](dst), tensor.Data[float32](src), width)
	} else {
		addRowsWith(blas64.Implementation().Daxpy, tensor.Data[float64](dst), tensor.Data[float64](src), width)
	}
}

func addRowsWith[T float32 | float64](axpy func(n int, alpha T, x []T, incX int, y []T, incY int), dst, src []T, width int) {
	for at := 0; at < len(dst); at += width {
		for from := 0; from < len(src); from += width {
			axpy(width, 1, src[from:from+width], 1, dst[at:at+width], 1)
		}
	}
}
