package stepper

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// UserRule is a user's rule. It sees whole tensors of float32 or float64, since it may need more than one weight at a
// time, such as their norm.
type UserRule struct {
	Name             string
	Moments, Scalars int
	Func             func(ctx context.Context, s RuleStep) error
}

// RuleStep has the fields of optim.RuleStep.
type RuleStep struct {
	Key               string
	Number            int
	Rate, WeightDecay float64
	Weights, Grad     *tensor.Tensor
	State             []*tensor.Tensor
}

func (r UserRule) String() string {
	return fmt.Sprintf("%q with %d moments and %d scalars", r.Name, r.Moments, r.Scalars)
}

// StateSize implements [Algorithm].
func (r UserRule) StateSize() (moments, scalars int) { return r.Moments, r.Scalars }

// Apply implements [Algorithm].
func (r UserRule) Apply(ctx context.Context, s *Step) error {
	if s.onDevice() {
		return r.applyStaged(ctx, s)
	}
	given := RuleStep{
		Key: s.key.name, Number: s.number, Rate: s.rate, WeightDecay: s.decay,
		Weights: s.weights, Grad: s.adjustedGrad(), State: slices.Clone(s.key.algorithmState),
	}
	if !kernel.IsHalf(s.weights.DType()) {
		return r.Func(ctx, given)
	}

	tmp := borrowScratch()
	defer tmp.giveBack()
	weights, master := s.weights.Buffer(), make([]float32, s.weights.Len())
	for from := 0; from < len(master); from += blockLength {
		to := min(from+blockLength, len(master))
		tmp.widenWeights(master[from:to], weights.Slice(from, to), kernel.SliceIfAny(s.key.remainder, from, to))
	}
	given.Weights = tensor.Wrap(master).Reshape(s.weights.Shape()...)
	if err := r.Func(ctx, given); err != nil {
		return err
	}
	for from := 0; from < len(master); from += blockLength {
		to := min(from+blockLength, len(master))
		tmp.narrowWeights(weights.Slice(from, to), kernel.SliceIfAny(s.key.remainder, from, to), master[from:to])
	}
	return nil
}

// ApplyRuns implements [Algorithm]. The rule takes an ordinary step on copies: vectors that hold only the runs, and its
// scalars. They are copied back if it succeeds. It is called even with no runs, so that its scalars see every step.
func (r UserRule) ApplyRuns(ctx context.Context, s *Step, runs []Run) error {
	var copies compactCopies
	key := &Key{name: s.key.name}
	for _, moment := range s.key.algorithmState[:r.Moments] {
		key.algorithmState = append(key.algorithmState, copies.add(moment.Buffer(), runs))
	}
	for _, scalar := range s.key.algorithmState[r.Moments:] {
		key.algorithmState = append(key.algorithmState, copies.add(scalar.Buffer(), []Run{{From: 0, Len: 1}}).Reshape())
	}
	if hasRemainder := s.key.remainder.DType() != 0; hasRemainder {
		key.remainder = copies.add(s.key.remainder, runs).Buffer()
	}

	compact := *s
	compact.key = key
	compact.weights = copies.add(s.weights.Buffer(), runs)
	if err := copies.fill(ctx); err != nil {
		return dep.Refusal{Cause: err}
	}
	if err := r.Apply(ctx, &compact); err != nil {
		return err
	}
	return copies.writeBack(ctx)
}

// adjustedGrad returns the gradient after Rescale and Clip, in float32 or float64. It is a copy if that changes it.
func (s *Step) adjustedGrad() *tensor.Tensor {
	dtype, clips := s.grad.DType(), !math.IsInf(s.clip, 1)
	if !kernel.IsHalf(dtype) && s.rescale == 1 && !clips {
		return s.grad
	}
	adjusted := tensor.NewBuffer(kernel.Wide(dtype), s.grad.Len())
	kernel.Convert(adjusted, s.grad.Buffer(), s.rescale)
	switch {
	case clips && dtype == tensor.F64:
		clip(tensor.Elements[float64](adjusted), s.clip)
	case clips:
		clip(tensor.Elements[float32](adjusted), float32(s.clip))
	}
	return tensor.On(new(vars.Var), adjusted).Reshape(s.grad.Shape()...)
}

func clip[T float32 | float64](values []T, limit T) {
	for i, x := range values {
		values[i] = min(max(x, -limit), limit)
	}
}
