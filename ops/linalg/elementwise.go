package linalg

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Axpy pushes dst += alpha x.
func Axpy(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, alpha float64, x *tensor.Tensor) {
	invalid := cmp.Or(checkFloats(dst, x), checkAlike(dst, x))
	if invalid == nil && kernel.Shifted(dst.Buffer().Bytes(), x.Buffer().Bytes()) {
		invalid = errOverlap
	}
	push(ctx, p, "axpy", invalid, func(context.Context) { axpy(dst.Buffer(), alpha, x.Buffer()) }, vars.Read(x), vars.Write(dst))
}

// Scale pushes dst *= alpha.
func Scale(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, alpha float64) {
	push(ctx, p, "scale", checkFloats(dst), func(context.Context) { scale(dst.Buffer(), alpha) }, vars.Write(dst))
}

// Fill pushes an op that overwrites every element of dst with value. An integer dtype must be able to hold it exactly.
func Fill(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, value float64) {
	push(ctx, p, "fill", checkValue(dst, value), func(context.Context) { kernel.Fill(dst.Buffer(), value) }, vars.Overwrite(dst))
}

func checkValue(t *tensor.Tensor, value float64) error {
	if t == nil {
		return errNil
	}
	if t.DType().IsFloat() {
		return nil
	}
	span := math.Ldexp(1, 8*t.DType().Size())
	low := -span / 2
	if t.DType() == tensor.U8 {
		low = 0
	}
	if value != math.Trunc(value) || value < low || value >= low+span {
		return fmt.Errorf("%v cannot hold %v", t.DType(), value)
	}
	return nil
}

// Copy pushes an op that overwrites dst with src, which has the same dtype and shape.
func Copy(ctx context.Context, p ops.Pusher, dst, src *tensor.Tensor) {
	push(ctx, p, "copy", checkAlike(dst, src), func(context.Context) { copy(dst.Buffer().Bytes(), src.Buffer().Bytes()) },
		vars.Read(src), vars.Overwrite(dst))
}

func axpy(dst tensor.Buffer, alpha float64, x tensor.Buffer) {
	if n := dst.Len(); dst.DType() == tensor.F32 {
		blas32.Implementation().Saxpy(n, float32(alpha), tensor.Elements[float32](x), 1, tensor.Elements[float32](dst), 1)
	} else {
		blas64.Implementation().Daxpy(n, alpha, tensor.Elements[float64](x), 1, tensor.Elements[float64](dst), 1)
	}
}

func scale(dst tensor.Buffer, alpha float64) {
	if n := dst.Len(); dst.DType() == tensor.F32 {
		blas32.Implementation().Sscal(n, float32(alpha), tensor.Elements[float32](dst), 1)
	} else {
		blas64.Implementation().Dscal(n, alpha, tensor.Elements[float64](dst), 1)
	}
}
