package dataparallel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// unshared returns the variables that have yet to get rank 0's value.
func (t *Trainer) unshared() (fresh []*mlcontext.Variable) {
	for v, shared := range t.shared {
		if !shared {
			fresh = append(fresh, v)
		}
	}
	return fresh
}

// describe gives what a variable must have in common on all ranks.
func describe(v *mlcontext.Variable) string { return fmt.Sprintf("%q %v", v.ScopeAndName(), v.Shape()) }

// broadcast returns the bytes of rank 0's variables, by their descriptions. It fails on all ranks or on none.
func (t *Trainer) broadcast(ctx context.Context, variables []*mlcontext.Variable) (map[string][]byte, error) {
	values := map[string][]byte{}
	for i := 0; i < len(variables) && t.session.Rank() == 0; i++ {
		if err := withBytes(variables[i], func(data []byte) { values[describe(variables[i])] = slices.Clone(data) }); err != nil {
			return nil, t.fail(ctx, err)
		}
	}
	return horovod.BroadcastValue(context.WithoutCancel(ctx), t.session, t.cfg.Name, values, 0)
}

// adopt gives the variables their values, if they are the very ones that rank 0 has.
func (t *Trainer) adopt(variables []*mlcontext.Variable, values map[string][]byte) error {
	for _, v := range variables {
		if _, ok := values[describe(v)]; !ok || len(values) != len(variables) {
			return fmt.Errorf("%w: the model differs from that of rank 0, whose variables are %s",
				collective.ErrMismatch, strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		}
	}
	for _, v := range variables {
		if err := withBytes(v, func(data []byte) { copy(data, values[describe(v)]) }); err != nil {
			return err
		}
		t.shared[v] = true
	}
	return nil
}

func withBytes(v *mlcontext.Variable, use func(data []byte)) error {
	value, err := v.Value()
	if err != nil {
		return err
	}
	return lend(value, use)
}

// lend is MutableBytes that also takes an empty tensor.
func lend(t *tensors.Tensor, use func(data []byte)) error {
	if t.Size() == 0 {
		use(nil)
		return nil
	}
	return t.MutableBytes(use)
}

var floats = map[dtypes.DType]tensor.DType{
	dtypes.Float16: tensor.F16, dtypes.BFloat16: tensor.BF16, dtypes.Float32: tensor.F32, dtypes.Float64: tensor.F64,
}

// average replaces each tensor with the mean of the ranks'. GoMLX lends a tensor's memory only for the length of a
// callback, so the callbacks nest, and the innermost all-reduces them together.
func (t *Trainer) average(ctx context.Context, rest []*tensors.Tensor, lent ...tensor.Buffer) (err error) {
	if len(rest) == 0 {
		return t.session.AllReduceBuffers(ctx, t.cfg.Name, lent, collective.Average)
	}
	dtype, ok := floats[rest[0].DType()]
	if !ok {
		return t.fail(ctx, fmt.Errorf("cannot average a gradient of %v", rest[0].DType()))
	}
	refusal := lend(rest[0], func(data []byte) { err = t.average(ctx, rest[1:], append(lent, tensor.BufferOfBytes(dtype, data))...) })
	if refusal != nil {
		return t.fail(ctx, refusal)
	}
	return err
}

// fail gives the other ranks cause in place of this rank's data, and returns the error that they all get.
func (t *Trainer) fail(ctx context.Context, cause error) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	cancel(cause)
	return t.session.AllReduceBuffers(ctx, t.cfg.Name, nil, collective.Average)
}
