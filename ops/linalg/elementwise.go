package linalg

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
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

// Fill pushes an op that overwrites every element of dst with value. An integer dtype must be able to hold it exactly,
// and Bool holds 0 and 1. For C64 it is the real part. The floats of 8 bits or fewer take only 0, and F8E8M0, which has no
// zero, takes nothing. dst may be on a device.
func Fill(ctx context.Context, p ops.Pusher, dst *tensor.Tensor, value float64) {
	run := func(ctx context.Context) error {
		if err := staging.PrepareTensors(dst); err != nil {
			return err
		}
		return staging.Fill(ctx, dst.Buffer(), value)
	}
	p.Push(ctx, ops.Op{Name: "fill", Run: run, Invalid: checkValue(dst, value)}, vars.Overwrite(dst))
}

func checkValue(t *tensor.Tensor, value float64) error {
	if t == nil {
		return errNil
	}
	dtype := t.DType()
	span := math.Ldexp(1, 8*dtype.Size())
	switch dtype {
	case tensor.F16, tensor.BF16, tensor.F32, tensor.F64, tensor.C64:
		return nil
	case tensor.I8, tensor.I16, tensor.I32, tensor.I64:
		return checkInteger(dtype, value, -span/2, span/2)
	case tensor.U8, tensor.U16, tensor.U32, tensor.U64:
		return checkInteger(dtype, value, 0, span)
	case tensor.Bool:
		return checkInteger(dtype, value, 0, 2)
	case tensor.F8E8M0:
		return fmt.Errorf("%v has no arithmetic and no zero, so it cannot be filled", dtype)
	}
	if value != 0 {
		return fmt.Errorf("%v has no arithmetic, so it can be filled only with 0, not %v", dtype, value)
	}
	return nil
}

// checkInteger accepts a whole number that is at least low and less than limit.
func checkInteger(dtype tensor.DType, value, low, limit float64) error {
	if value != math.Trunc(value) || value < low || value >= limit {
		return fmt.Errorf("%v cannot hold %v", dtype, value)
	}
	return nil
}

// Copy pushes an op that overwrites dst with src, which has the same dtype and shape. Each may be on the host or on any
// device. The op holds its worker until the device has done its part, where device.Copy holds none.
func Copy(ctx context.Context, p ops.Pusher, dst, src *tensor.Tensor) {
	run := func(ctx context.Context) error {
		if err := staging.PrepareTensors(dst, src); err != nil {
			return err
		}
		return staging.Copy(ctx, dst.Buffer(), src.Buffer())
	}
	p.Push(ctx, ops.Op{Name: "copy", Run: run, Invalid: checkAlike(dst, src)}, vars.Read(src), vars.Overwrite(dst))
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
