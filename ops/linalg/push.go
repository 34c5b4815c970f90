package linalg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// push pushes body as an op, or a wrong push if invalid is not nil. body is given the op's context, through which it
// can reach the op's workers.
func push(ctx context.Context, p ops.Pusher, name string, invalid error, body func(context.Context), access ...vars.Access) {
	run := func(ctx context.Context) error {
		body(ctx)
		return nil
	}
	p.Push(ctx, ops.Op{Name: name, Run: run, Invalid: invalid}, access...)
}

var (
	errNil     = errors.New("nil tensor")
	errOverlap = errors.New("the destination overlaps an operand")
)

// checkFloats accepts tensors on the host that are all float32 or all float64.
func checkFloats(tensors ...*tensor.Tensor) error {
	if slices.Contains(tensors, nil) {
		return errNil
	}
	for _, t := range tensors {
		if d := t.DType(); d != tensors[0].DType() || (d != tensor.F32 && d != tensor.F64) {
			return fmt.Errorf("want all float32 or all float64, have %v", tensors)
		}
	}
	return staging.NeedHost(tensors...)
}

func checkAlike(dst, src *tensor.Tensor) error {
	switch {
	case dst == nil || src == nil:
		return errNil
	case !dst.Like(src):
		return fmt.Errorf("the destination is %v and the operand %v", dst, src)
	}
	return nil
}

func overlap(a, b *tensor.Tensor) bool { return kernel.Overlap(a.Buffer().Bytes(), b.Buffer().Bytes()) }
