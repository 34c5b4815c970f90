package optim

import (
	"errors"
	"fmt"
	"math"
)

// Config sets an optimizer up. Only LearningRate has no default.
type Config struct {
	LearningRate float64
	// Schedule, if set, multiplies the learning rate.
	Schedule Schedule

	// Rescale multiplies each gradient first, as by 1/batch size. 0 means 1.
	Rescale float64
	// Clip then limits each element to ±Clip. 0 means no limit.
	Clip float64
	// WeightDecay then adds this multiple of the weight.
	WeightDecay float64

	// Momentum is for SGD.
	Momentum float64
	// Beta1, Beta2 and Epsilon are for Adam. 0 means 0.9, 0.999 and 1e-8.
	Beta1, Beta2, Epsilon float64
}

func (c *Config) check() error {
	inf := math.Inf(1)
	return errors.Join(
		checkRate(c.LearningRate),
		within("Rescale", math.Abs(c.Rescale), inf), within("Clip", c.Clip, inf),
		within("WeightDecay", c.WeightDecay, inf), within("Momentum", c.Momentum, 1),
		within("Beta1", c.Beta1, 1), within("Beta2", c.Beta2, 1), within("Epsilon", c.Epsilon, inf))
}

func checkRate(rate float64) error {
	if rate > 0 && !math.IsInf(rate, 0) {
		return nil
	}
	return fmt.Errorf("optim: LearningRate is %v: want a positive number", rate)
}

func within(name string, value, limit float64) error {
	if value >= 0 && value < limit {
		return nil
	}
	return fmt.Errorf("optim: %s is %v: want at least 0 and less than %v", name, value, limit)
}
