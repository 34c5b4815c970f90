package optim

import (
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/data/stepper"
)

// Schedule gives the factor of the learning rate for a key's step, counted from 1. Skipped steps do not count.
// It may be called from several goroutines at once, and more than once for a step.
type Schedule func(step int) float64

// StepDecay multiplies the rate by factor after each run of every steps. It panics unless every is positive.
func StepDecay(every int, factor float64) Schedule {
	mustBePositive(every)
	return func(step int) float64 { return stepper.Power(factor, (step-1)/every) }
}

// Cosine lowers the rate along half a cosine wave, from its full value to zero after the given number of steps.
// It panics unless steps is positive.
func Cosine(steps int) Schedule {
	mustBePositive(steps)
	return func(step int) float64 {
		return (1 + cosine(math.Pi*float64(min(step-1, steps))/float64(steps))) / 2
	}
}

// cosine sums the Taylor series, for an angle from 0 to π. math.Cos would do, but its last bit differs between
// processors, and ranks need the same rate.
func cosine(angle float64) float64 {
	if angle > math.Pi/2 {
		return -cosine(math.Pi - angle)
	}
	const terms = 12
	sum := 1.0
	for k := 2.0 * terms; k > 0; k -= 2 {
		sum = 1 - angle*angle*sum/(k*(k-1))
	}
	return sum
}

// Warmup raises the rate in a straight line over the given number of steps, and then starts next, which may be nil.
func Warmup(steps int, next Schedule) Schedule {
	return func(step int) float64 {
		switch {
		case step <= steps:
			return float64(step) / float64(steps)
		case next == nil:
			return 1
		default:
			return next(step - steps)
		}
	}
}

func mustBePositive(steps int) {
	if steps <= 0 {
		panic(fmt.Sprintf("optim: a schedule of %d steps", steps))
	}
}
