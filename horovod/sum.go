package horovod

import (
	"context"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/tensor"
)

// This is the arithmetic on a slot's sum. It runs on the host wherever the data lives, and only a device can fail it.
//
// Host data does not go through package staging, which would allocate for each gradient of each step, and would convert on
// one worker where these spread the work over all.

// accumulate adds addend to sum, or if it is the first, overwrites sum with it.
func accumulate(ctx context.Context, sum, addend tensor.Buffer, first bool) error {
	switch {
	case !sum.OnDevice() && !addend.OnDevice():
		accumulateOnHost(ctx, sum, addend, first)
		return nil
	case first:
		return staging.Convert(ctx, sum, addend, 1)
	}
	operands := []staging.Operand{staging.InOut(sum), staging.In(addend)}
	return staging.Pieces(ctx, sum.Len(), staging.PieceLength(sum.DType()), operands, func(_, _ int, host []tensor.Buffer) error {
		accumulateOnHost(ctx, host[0], host[1], false)
		return nil
	})
}

func accumulateOnHost(ctx context.Context, sum, addend tensor.Buffer, first bool) {
	fanout.Ranges(ctx, "part of accumulate", sum.Len(), func(_, from, to int) {
		if first {
			kernel.Convert(sum.Slice(from, to), addend.Slice(from, to), 1)
		} else {
			kernel.Accumulate(sum.Slice(from, to), addend.Slice(from, to))
		}
	})
}

// scaleAndCopy multiplies sum by factor, and then rounds it to each of copies.
func scaleAndCopy(ctx context.Context, sum *tensor.Tensor, factor float64, copies []*tensor.Tensor) error {
	if sum.OnDevice() || staging.AnyOnDevice(copies...) {
		return scaleAndCopyStaged(ctx, sum.Buffer(), factor, copies)
	}
	fanout.Ranges(ctx, "part of finish", sum.Len(), func(_, from, to int) {
		part := sum.Buffer().Slice(from, to)
		if factor != 1 {
			kernel.Convert(part, part, factor)
		}
		for _, grad := range copies {
			kernel.Convert(grad.Buffer().Slice(from, to), part, 1)
		}
	})
	return nil
}

func scaleAndCopyStaged(ctx context.Context, sum tensor.Buffer, factor float64, copies []*tensor.Tensor) error {
	if factor != 1 {
		if err := staging.Convert(ctx, sum, sum, factor); err != nil {
			return err
		}
	}
	var batch staging.Batch
	for _, grad := range copies {
		batch.Convert(grad.Buffer(), sum, 1)
	}
	return batch.Flush(ctx)
}
