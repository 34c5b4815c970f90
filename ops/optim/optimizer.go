package optim

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
)

// Optimizer updates weights from their gradients, and keeps its state by key. It is safe for concurrent use.
type Optimizer struct{ handle }

// handle lets an Optimizer embed a Handle without exporting the field.
type handle = stepper.Handle

// NewSGD returns stochastic gradient descent with momentum, by MXNet's formula.
func NewSGD(cfg Config) (*Optimizer, error) {
	if cfg.hasAdamSettings() {
		return nil, errors.New("optim: Beta1, Beta2 and Epsilon are for Adam, not SGD")
	}
	return newOptimizer(stepper.SGD{Momentum: cfg.Momentum}, cfg)
}

// NewAdam returns Adam, by MXNet's formula. Its WeightDecay is added to the gradient.
func NewAdam(cfg Config) (*Optimizer, error) { return newAdam(stepper.Adam{}, cfg) }

// NewAdamW returns AdamW, by PyTorch's formula. With no WeightDecay it is PyTorch's Adam.
func NewAdamW(cfg Config) (*Optimizer, error) { return newAdam(stepper.Adam{Decoupled: true}, cfg) }

func newAdam(rule stepper.Adam, cfg Config) (*Optimizer, error) {
	if cfg.Momentum != 0 {
		return nil, errors.New("optim: Momentum is for SGD: Adam has Beta1")
	}
	rule.Beta1, rule.Beta2, rule.Epsilon = cmp.Or(cfg.Beta1, 0.9), cmp.Or(cfg.Beta2, 0.999), cmp.Or(cfg.Epsilon, 1e-8)
	return newOptimizer(rule, cfg)
}

func newOptimizer(rule stepper.Algorithm, cfg Config) (*Optimizer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	return &Optimizer{stepper.New(rule, cfg.settings())}, nil
}

// Step pushes an op that reads grad and updates weights and the state of key. If grad has failed, the op is skipped,
// and weights and state stay good and unchanged. The op spreads large weights over the workers.
//
// grad has the shape of weights. Both are float64, or each is float32 or a half float.
//
// If a device fails the op before it has changed anything, as by running out of memory, weights and state stay good
// too. The op is then refused, and the engine's WaitAll returns the cause.
func (o *Optimizer) Step(ctx context.Context, p ops.Pusher, key string, weights, grad *tensor.Tensor) {
	stepper.Of(o).Step(ctx, p, key, weights, grad)
}

// Update takes one step at once, which makes an Optimizer a kvstore.Updater. The caller must have the use of both
// tensors, and no other step of key may be under way or pending. The gradient comes first here, as an
// Updater has it, and last in Step. It pushes nothing, so it cannot be recorded.
func (o *Optimizer) Update(ctx context.Context, key string, grad, weights *tensor.Tensor) error {
	if err := recording.Forbid(ctx, "Optimizer.Update"); err != nil {
		return err
	}
	return stepper.Of(o).Update(ctx, key, weights, grad)
}

// SetLearningRate changes the rate for the calls of Step, Update and UpdateRows that follow. The rate is then part of
// the state: it is in horovod.State and in a kvstore's snapshot, and BroadcastState sends it. Restoring it counts as
// setting it, at that place in push order.
//
// A recorded Step takes the rate that holds when it is replayed. SetLearningRate itself is never recorded.
func (o *Optimizer) SetLearningRate(rate float64) error {
	if err := stepper.CheckRate(rate); err != nil {
		return err
	}
	stepper.Of(o).Rate.Set(rate)
	return nil
}

// State returns the tensors that the optimizer keeps for key, making them if need be to fit weights: an int64 count of
// steps, then m if there is momentum, then v for Adam and AdamW, or the state of a [Rule]. Under MasterWeights,
// half-float weights have one more, which is what their rounding has dropped. All start as zeros, and are on
// the host wherever weights is. Ops may read them to save them, and overwrite them to restore.
func (o *Optimizer) State(key string, weights *tensor.Tensor) ([]*tensor.Tensor, error) {
	k, err := stepper.Of(o).Key(key, weights)
	if err != nil {
		return nil, err
	}
	return slices.Clone(k.Tensors), nil
}

// Reset forgets the state of key, so that its next step is its first. That step has new tensors for its state.
func (o *Optimizer) Reset(key string) { stepper.Of(o).Reset(key) }
