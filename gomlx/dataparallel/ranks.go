package dataparallel

import (
	"context"
	"errors"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// ranks is a trainer's way to the others: blocking collectives, which all have one name.
//
// A collective fails on all ranks or on none, and its error is then a commonError. Any other error is this rank's alone.
// Its rank stops there too, and settle sends the error in place of whichever collective the others make next. So all ranks
// stop at the same use of the name, and the next step works. For that to hold, the last thing in a step that can fail is a
// collective.
type ranks struct {
	*horovod.Session
	name string
}

// commonError marks an error that all ranks have.
type commonError struct{ error }

func common(err error) error {
	if err == nil {
		return nil
	}
	return commonError{err}
}

// settle makes sure that the other ranks get err too, and returns it in the form that they all have.
func (r ranks) settle(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[commonError](err); ok {
		return known.error
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	cancel(err)
	return r.AllReduceBuffers(ctx, r.name, nil, collective.Average)
}

// sum adds the ranks' buffers up, in place.
func (r ranks) sum(ctx context.Context, buffers ...tensor.Buffer) error {
	return common(r.AllReduceBuffers(ctx, r.name, buffers, collective.Sum))
}

// average replaces each tensor of floats with the mean of the ranks'. GoMLX lends a tensor's memory only for the length of
// a callback, so the callbacks nest, and the innermost all-reduces them together.
func (r ranks) average(ctx context.Context, rest []*tensors.Tensor, lent ...tensor.Buffer) (err error) {
	if len(rest) == 0 {
		return common(r.AllReduceBuffers(ctx, r.name, lent, collective.Average))
	}
	dtype := dtypeOf[rest[0].DType()]
	refusal := lend(rest[0], func(data []byte) { err = r.average(ctx, rest[1:], append(lent, tensor.BufferOfBytes(dtype, data))...) })
	if refusal != nil {
		return refusal
	}
	return err
}

// broadcast calls get on the root, and returns its result on all ranks.
func broadcast[T any](ctx context.Context, r ranks, root int, get func() (T, error)) (value T, err error) {
	if r.Rank() == root {
		if value, err = get(); err != nil {
			return value, err
		}
	}
	// A wait that gave up with ctx would leave this rank alone in not knowing the outcome.
	value, err = horovod.BroadcastValue(context.WithoutCancel(ctx), r.Session, r.name, value, root)
	return value, common(err)
}
