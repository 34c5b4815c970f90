package stepper

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Algorithm is the arithmetic of an optimizer: an [SGD], an [Adam] or a [UserRule].
type Algorithm interface {
	// String names the algorithm and its settings.
	fmt.Stringer
	// StateSize counts the tensors that the algorithm keeps for a key: those with an element for each weight, and scalars.
	StateSize() (moments, scalars int)

	// Apply changes the step's weights, and the algorithm's own state. It returns a dep.Refusal if a device has failed it
	// before it has changed either.
	Apply(ctx context.Context, s *Step) error
	// ApplyRuns is Apply for some runs of the weights. The step's gradient holds their elements one after another.
	ApplyRuns(ctx context.Context, s *Step, runs []Run) error
}

// Step is one step of one key.
type Step struct {
	key           *Key
	number        int // from 1
	rate, decay   float64
	rescale, clip float64
	weights, grad *tensor.Tensor
}

// Step pushes an op that reads grad, and updates weights and the state of key.
func (o *Optimizer) Step(ctx context.Context, p ops.Pusher, key string, weights, grad *tensor.Tensor) {
	// The rate and the key's state are those of the moment. The first test saves an ordinary step an allocation.
	if recording.Of(ctx) != nil && ops.AtReplay(ctx, func(ctx context.Context) { o.Step(ctx, p, key, weights, grad) }) {
		return
	}
	k, invalid := o.keyToStep(key, weights, grad)
	access := append(make([]vars.Access, 0, 8), vars.Read(grad), vars.Update(weights))
	access, rate := o.Rate.ForOp(access)
	if invalid == nil {
		for _, t := range k.Tensors {
			access = append(access, vars.Update(t))
		}
	}
	p.Push(ctx, ops.Op{Name: "step " + key, Invalid: invalid, Run: func(ctx context.Context) error {
		return o.take(ctx, k, rate(), weights, grad)
	}}, access...)
}

// Update takes a step at once.
func (o *Optimizer) Update(ctx context.Context, key string, weights, grad *tensor.Tensor) error {
	k, err := o.keyToStep(key, weights, grad)
	if err != nil {
		return err
	}
	rate, _ := o.Rate.Current()
	return WithoutRefusal(o.take(ctx, k, rate, weights, grad))
}

// GradFits tells whether grad can be the gradient of weights. Half floats and float32 go together in any mix.
func GradFits(weights, grad *tensor.Tensor) bool {
	if weights == nil || grad == nil {
		return false
	}
	return weights.Like(grad) || (kernel.Wide(weights.DType()) == kernel.Wide(grad.DType()) && slices.Equal(weights.Shape(), grad.Shape()))
}

func (o *Optimizer) keyToStep(key string, weights, grad *tensor.Tensor) (*Key, error) {
	if !GradFits(weights, grad) {
		return nil, fmt.Errorf("key %q: the weights are %v and the gradient %v", key, weights, grad)
	}
	return o.Key(key, weights)
}

func (o *Optimizer) take(ctx context.Context, k *Key, learningRate float64, weights, grad *tensor.Tensor) error {
	s, err := o.nextStep(k, learningRate, weights, grad)
	if err != nil {
		return err
	}
	if err := o.algorithm.Apply(ctx, s); err != nil {
		return err
	}
	k.countStep()
	return nil
}

// nextStep works out the numbers of a key's next step, and makes sure that its tensors can be used. It changes nothing.
func (o *Optimizer) nextStep(k *Key, learningRate float64, weights, grad *tensor.Tensor) (*Step, error) {
	rate, err := o.NextRate(k, learningRate)
	if err != nil {
		return nil, err
	}
	if err := staging.PrepareTensors(weights, grad); err != nil {
		return nil, dep.Refusal{Cause: err}
	}
	s := &Step{
		key: k, number: int(k.Steps() + 1), rate: rate, decay: o.WeightDecay, rescale: o.Rescale, clip: o.Clip,
		weights: weights, grad: grad,
	}
	if k.NoDecay {
		s.decay = 0
	}
	return s, nil
}
