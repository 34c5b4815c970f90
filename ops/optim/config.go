package optim

import (
	"cmp"
	"errors"
	"math"

	"github.com/varflow/varflow/internal/data/stepper"
)

// Config sets an optimizer up. Only LearningRate has no default.
type Config struct {
	LearningRate float64
	// Schedule, if set, multiplies the learning rate.
	Schedule Schedule

	// Rescale multiplies each gradient first, as by 1/batch size. 0 means 1.
	// The ClipNorm of a horovod.Optimizer comes before it, and so sees gradients that are not rescaled.
	Rescale float64
	// Clip then limits each element to ±Clip. 0 means no limit.
	Clip float64
	// WeightDecay then adds this multiple of the weight. AdamW shrinks the weight itself instead.
	// 0 means none, also for AdamW, where PyTorch's default is 0.01.
	WeightDecay float64

	// Momentum is for SGD.
	Momentum float64
	// Beta1, Beta2 and Epsilon are for Adam and AdamW. 0 means 0.9, 0.999 and 1e-8.
	Beta1, Beta2, Epsilon float64

	// MasterWeights keeps, for half-float weights, what rounding them drops, so that small steps add up as in float32.
	// It takes 4 bytes for each weight. Weights that are overwritten, or restored without it, need no further care.
	MasterWeights bool

	// Lazy lets a kvstore step only the rows that PushRows names, so the momentum and the weight decay of the other rows
	// stand still, as with MXNet's lazy update. It changes nothing for Step and Update.
	Lazy bool

	// ForKey, if set, gives the settings of one key, which in package horovod is a parameter's name. It must always give
	// the same for a key, and may be called from several goroutines at once.
	ForKey func(key string) KeyConfig
}

// KeyConfig is the settings in which keys may differ. The zero value changes nothing.
type KeyConfig struct {
	// RateFactor multiplies the learning rate. 0 means 1: to freeze weights, do not step them.
	RateFactor float64
	// NoDecay turns WeightDecay off, as is usual for biases.
	NoDecay bool
}

func (c *Config) check() error {
	inf, within := math.Inf(1), stepper.CheckRange
	return errors.Join(
		stepper.CheckRate(c.LearningRate),
		within("Rescale", math.Abs(c.Rescale), inf), within("Clip", c.Clip, inf),
		within("WeightDecay", c.WeightDecay, inf), within("Momentum", c.Momentum, 1),
		within("Beta1", c.Beta1, 1), within("Beta2", c.Beta2, 1), within("Epsilon", c.Epsilon, inf))
}

func (c *Config) hasAdamSettings() bool { return c.Beta1 != 0 || c.Beta2 != 0 || c.Epsilon != 0 }

func (c *Config) settings() stepper.Settings {
	return stepper.Settings{
		LearningRate: c.LearningRate, Schedule: c.Schedule,
		Rescale: cmp.Or(c.Rescale, 1), Clip: cmp.Or(c.Clip, math.Inf(1)), WeightDecay: c.WeightDecay,
		MasterWeights: c.MasterWeights, Lazy: c.Lazy, ForKey: c.keySettings,
	}
}

func (c *Config) keySettings(key string) (stepper.KeySettings, error) {
	var own KeyConfig
	if c.ForKey != nil {
		own = c.ForKey(key)
	}
	own.RateFactor = cmp.Or(own.RateFactor, 1)
	return stepper.KeySettings(own), stepper.CheckRange("RateFactor", own.RateFactor, math.Inf(1))
}
