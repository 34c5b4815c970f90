package horovod

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// LossScaleConfig sets dynamic loss scaling up, which keeps small gradients from vanishing in float16. The zero value is a
// good default.
//
// An update divides its gradients by the scale before it clips them. If one is not finite, the update is skipped on all
// ranks, which is no failure, and the scale is halved. At a scale of 1, such an update fails with [ErrNotFinite].
type LossScaleConfig struct {
	// Initial is the first scale, from 1 to 2⁶⁴. 0 means 65536.
	Initial float64
	// GrowEvery is the number of updates in a row without an overflow after which the scale is doubled. 0 means 2000,
	// and a negative value never.
	GrowEvery int
}

const (
	leastLossScale = 1
	// greatestLossScale keeps gradients that are always zero from driving the scale to infinity.
	greatestLossScale = 0x1p64
)

// LossScale is a variable that holds the current scale of the loss. It is part of the optimizer's [State].
type LossScale struct {
	variable
	cfg LossScaleConfig // the zero value without loss scaling
	// state is the scale, or 0 for the initial one, and then the count of good updates at that scale.
	state []float64

	local  *stepper.Optimizer
	scaler int64 // its number among the local optimizer's LossScalers
}

func newLossScale(cfg *LossScaleConfig, local *stepper.Optimizer) (*LossScale, error) {
	if cfg == nil {
		return &LossScale{variable: vars.New("loss scale")}, nil
	}
	filled := LossScaleConfig{Initial: cmp.Or(cfg.Initial, 65536), GrowEvery: cmp.Or(cfg.GrowEvery, 2000)}
	if err := checkLossScale(filled.Initial); err != nil {
		return nil, err
	}
	return &LossScale{
		variable: local.LossScale, cfg: filled, state: tensor.Data[float64](local.LossScale),
		local: local, scaler: local.LossScalers.Add(1),
	}, nil
}

// checkOwner keeps two optimizers from sharing a scale. One could change it between the other's backward pass and update.
func (s *LossScale) checkOwner() error {
	if s.dynamic() && s.scaler != s.local.LossScalers.Load() {
		return errors.New("a later horovod.Optimizer has taken over the loss scale: with LossScaling, each needs an optim.Optimizer of its own")
	}
	return nil
}

func checkLossScale(scale float64) error {
	if scale >= leastLossScale && scale <= greatestLossScale {
		return nil
	}
	return fmt.Errorf("the loss scale is %v: want from 1 to 2^64", scale)
}

// Value returns the scale. Call it inside an op that declares s, in Engine.Do, or when nothing is pending on it.
func (s *LossScale) Value() float64 {
	if !s.dynamic() {
		return 1
	}
	return cmp.Or(s.state[0], s.cfg.Initial)
}

func (s *LossScale) dynamic() bool { return s.state != nil }

// canShrink tells whether a smaller scale could mend an overflow.
func (s *LossScale) canShrink() bool { return s.Value() > leastLossScale }

// adjust follows an update that has not failed.
func (s *LossScale) adjust(overflowed bool) {
	scale, good := s.Value(), s.state[1]+1
	switch {
	case overflowed:
		scale, good = max(scale/2, leastLossScale), 0
	case s.cfg.GrowEvery > 0 && good >= float64(s.cfg.GrowEvery):
		scale, good = min(scale*2, greatestLossScale), 0
	}
	s.state[0], s.state[1] = scale, good
}
