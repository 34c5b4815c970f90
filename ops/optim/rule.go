package optim

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/tensor"
)

// Rule is the arithmetic of an optimizer of your own. [NewFromRule] adds the rest: schedules, rescaling and clipping, settings
// by key, half floats, and state that is saved and broadcast.
type Rule struct {
	// Name tells this rule from others. Ranks compare it, so put the rule's own settings in it.
	Name string

	// Moments and Scalars count the tensors that the rule keeps for each key, up to 64 of each. A moment has the dtype
	// and shape of RuleStep.Weights, and a scalar is one float64. All start as zeros.
	// A kvstore gives the rule each server's share of a large key, and can save a scalar only if the shares agree on it.
	Moments, Scalars int

	// Apply takes one step. Calls for one key come one at a time, and calls for different keys may be concurrent.
	// Given the same, it must give the same bits on every rank. An error or a panic fails the weights and their state.
	Apply func(ctx context.Context, s RuleStep) error
}

// RuleStep is one step of one key. Its tensors are lent for the call. All are on the host: weights and gradients on a
// device are copied whole.
//
// In a step of only some rows, by [Optimizer.UpdateRows] or under [Config.Lazy], Weights, Grad and the moments are
// vectors that hold those rows one after another, and are empty if there are none. Weights and State are then copies,
// which are kept only if Apply succeeds.
type RuleStep struct {
	Key string
	// Number counts the key's steps, from 1.
	Number int
	// Rate is the learning rate, after the schedule and the key's factor. WeightDecay is the key's, for the rule to apply.
	Rate, WeightDecay float64
	// Weights is for the rule to change, and Grad, which has been rescaled and clipped, only to read. Both are float64 if
	// the real weights are, and otherwise float32.
	Weights, Grad *tensor.Tensor
	// State is the moments, and then the scalars.
	State []*tensor.Tensor
}

const maxRuleTensors = 64

// NewFromRule returns an optimizer that steps by a rule of your own.
func NewFromRule(rule Rule, cfg Config) (*Optimizer, error) {
	switch {
	case rule.Apply == nil:
		return nil, errors.New("optim: the rule has no Apply")
	case min(rule.Moments, rule.Scalars) < 0 || max(rule.Moments, rule.Scalars) > maxRuleTensors:
		return nil, fmt.Errorf("optim: the rule has %d moments and %d scalars: want 0 to %d of each", rule.Moments, rule.Scalars, maxRuleTensors)
	case cfg.Momentum != 0 || cfg.hasAdamSettings():
		return nil, errors.New("optim: Momentum, Beta1, Beta2 and Epsilon are for SGD and Adam: a rule has settings of its own")
	}
	return newOptimizer(stepper.UserRule{
		Name: rule.Name, Moments: rule.Moments, Scalars: rule.Scalars,
		Func: func(ctx context.Context, s stepper.RuleStep) error { return rule.Apply(ctx, RuleStep(s)) },
	}, cfg)
}
