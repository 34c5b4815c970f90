package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Optimizer updates weights from their gradients, and keeps its state by key. It is safe for concurrent use.
type Optimizer struct {
	cfg  Config
	adam bool

	mu     sync.Mutex
	rate   float64
	states map[string]state
}

// state is a key's count of steps, and then its moments.
type state []*tensor.Tensor

// NewSGD returns stochastic gradient descent with momentum.
func NewSGD(cfg Config) (*Optimizer, error) {
	if cfg.Beta1 != 0 || cfg.Beta2 != 0 || cfg.Epsilon != 0 {
		return nil, errors.New("optim: Beta1, Beta2 and Epsilon are for Adam, not SGD")
	}
	return newOptimizer(cfg, false)
}

// NewAdam returns Adam.
func NewAdam(cfg Config) (*Optimizer, error) {
	if cfg.Momentum != 0 {
		return nil, errors.New("optim: Momentum is for SGD: Adam has Beta1")
	}
	cfg.Beta1, cfg.Beta2, cfg.Epsilon = cmp.Or(cfg.Beta1, 0.9), cmp.Or(cfg.Beta2, 0.999), cmp.Or(cfg.Epsilon, 1e-8)
	return newOptimizer(cfg, true)
}

func newOptimizer(cfg Config, adam bool) (*Optimizer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	cfg.Rescale, cfg.Clip = cmp.Or(cfg.Rescale, 1), cmp.Or(cfg.Clip, math.Inf(1))
	return &Optimizer{cfg: cfg, adam: adam, rate: cfg.LearningRate, states: map[string]state{}}, nil
}

// Step pushes an op that reads grad and updates weights and the state of key. If grad has failed, the op is skipped,
// and weights and state stay good and unchanged.
func (o *Optimizer) Step(ctx context.Context, p ops.Pusher, key string, weights, grad *tensor.Tensor) {
	s, rate, invalid := o.prepare(key, weights, grad)
	access := []vars.Access{vars.Read(grad), vars.Update(weights)}
	for _, t := range s {
		access = append(access, vars.Update(t))
	}
	p.Push(ctx, ops.Op{Name: "step " + key, Invalid: invalid, Run: func(context.Context) error {
		return o.apply(s, rate, weights.Buffer(), grad.Buffer())
	}}, access...)
}

// Update takes one step at once, which makes an Optimizer a kvstore.Updater. The caller must have the use of both
// tensors, and no other step of key may be under way or pending. The gradient comes first here, as an
// Updater has it, and last in Step.
func (o *Optimizer) Update(_ context.Context, key string, grad, weights *tensor.Tensor) error {
	s, rate, err := o.prepare(key, weights, grad)
	if err != nil {
		return err
	}
	return o.apply(s, rate, weights.Buffer(), grad.Buffer())
}

// SetLearningRate changes the rate for the calls of Step and Update that follow.
func (o *Optimizer) SetLearningRate(rate float64) error {
	if err := checkRate(rate); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.rate = rate
	return nil
}

// State returns the tensors that the optimizer keeps for key, making them if need be to fit weights: an int64 count of
// steps, then m if there is momentum, then v for Adam. Ops may read them to save them, and overwrite them to restore.
func (o *Optimizer) State(key string, weights *tensor.Tensor) ([]*tensor.Tensor, error) {
	s, _, err := o.lookUp(key, weights)
	return slices.Clone(s), err
}

// Reset forgets the state of key, so that its next step is its first.
func (o *Optimizer) Reset(key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.states, key)
}

func (o *Optimizer) prepare(key string, weights, grad *tensor.Tensor) (state, float64, error) {
	if weights == nil || grad == nil || !weights.Like(grad) {
		return nil, 0, fmt.Errorf("key %q: the weights are %v and the gradient %v", key, weights, grad)
	}
	return o.lookUp(key, weights)
}

func (o *Optimizer) lookUp(key string, weights *tensor.Tensor) (s state, rate float64, err error) {
	if weights == nil || !weights.DType().IsFloat() {
		return nil, 0, fmt.Errorf("key %q: the weights are %v: want floats", key, weights)
	}
	dtype := tensor.F32
	if weights.DType() == tensor.F64 {
		dtype = tensor.F64
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	s, known := o.states[key]
	if !known {
		s = state{tensor.New[int64]()}
		if o.adam || o.cfg.Momentum != 0 {
			s = append(s, tensor.Zeros(dtype, weights.Shape()...))
		}
		if o.adam {
			s = append(s, tensor.Zeros(dtype, weights.Shape()...))
		}
		o.states[key] = s
	}
	if len(s) > 1 && (s[1].DType() != dtype || !slices.Equal(s[1].Shape(), weights.Shape())) {
		return nil, 0, fmt.Errorf("key %q: the weights are %v, but its state is %v", key, weights, s[1])
	}
	return s, o.rate, nil
}
