package kernel

import (
	"math"
	"unsafe"

	"github.com/varflow/varflow/tensor"
)

// Formula is a way to move weights against their gradient.
type Formula uint8

// The formulas. With w a weight, all begin with g = clip(Rescale gradient) + Decay w.
const (
	// Plain is w -= Rate g.
	Plain Formula = iota
	// Momentum is m = Beta1 m - Rate g;  w += m.
	Momentum
	// Adam is m = Beta1 m + (1-Beta1) g;  v = Beta2 v + (1-Beta2) g²;  w = Keep w - Rate m / (sqrt(v) + Epsilon).
	Adam

	formulaCount
)

// Moments returns how many numbers the formula keeps for each weight.
func (f Formula) Moments() int { return [formulaCount]int{Plain: 0, Momentum: 1, Adam: 2}[f] }

// Descent is a formula, and its numbers for one step.
type Descent struct {
	Formula                     Formula
	Rate, Rescale, Clip, Decay  float64
	Beta1, Beta2, Epsilon, Keep float64
}

// Apply takes the step. All the buffers have one length, and are all float32 or all float64. It ignores the moments m
// and v if the formula has none.
func (d *Descent) Apply(weights, grad, m, v tensor.Buffer) { active.descend(d, weights, grad, m, v) }

func (s *set) descend(d *Descent, weights, grad, m, v tensor.Buffer) {
	if weights.DType() == tensor.F32 {
		s.f32.descend(d, weights, grad, m, v)
	} else {
		s.f64.descend(d, weights, grad, m, v)
	}
}

func (f *floatSet[T]) descend(d *Descent, weights, grad, m, v tensor.Buffer) {
	c := coefficients[T]{
		rate: T(d.Rate), rescale: T(d.Rescale), high: T(d.Clip), low: -T(d.Clip), decay: T(d.Decay), smallest: smallestNormal[T](),
		beta1: T(d.Beta1), rest1: T(1 - d.Beta1), beta2: T(d.Beta2), rest2: T(1 - d.Beta2), epsilon: T(d.Epsilon), keep: T(d.Keep),
	}
	f.descents[d.Formula](c, view[T](weights.Bytes()), view[T](grad.Bytes()), view[T](m.Bytes()), view[T](v.Bytes()))
}

// coefficients is a Descent's numbers, rounded to the type of the weights. The assembly reads the fields by position.
type coefficients[T float] struct {
	rate, rescale, high, low, decay, smallest T
	beta1, rest1, beta2, rest2, epsilon, keep T
}

// descent applies one formula. The moments that the formula lacks may be nil.
type descent[T float] func(c coefficients[T], w, grad, m, v []T)

func smallestNormal[T float]() T {
	smallest := 0x1p-126
	if unsafe.Sizeof(T(0)) == 8 {
		smallest = 0x1p-1022
	}
	return T(smallest)
}

func portableDescents[T float]() [formulaCount]descent[T] {
	return [formulaCount]descent[T]{Plain: descendPlain[T], Momentum: descendMomentum[T], Adam: descendAdam[T]}
}

func descendPlain[T float](c coefficients[T], w, grad, _, _ []T) {
	grad = grad[:len(w)]
	for i := range w {
		w[i] -= T(c.rate * c.adjust(grad[i], w[i]))
	}
}

func descendMomentum[T float](c coefficients[T], w, grad, m, _ []T) {
	grad, m = grad[:len(w)], m[:len(w)]
	for i := range w {
		m[i] = c.flush(T(c.beta1*m[i]) - T(c.rate*c.adjust(grad[i], w[i])))
		w[i] += m[i]
	}
}

func descendAdam[T float](c coefficients[T], w, grad, m, v []T) {
	grad, m, v = grad[:len(w)], m[:len(w)], v[:len(w)]
	for i := range w {
		g := c.adjust(grad[i], w[i])
		m[i] = c.flush(T(c.beta1*m[i]) + T(c.rest1*g))
		v[i] = c.flush(T(c.beta2*v[i]) + T(c.rest2*g*g))
		w[i] = T(c.keep*w[i]) - c.rate*m[i]/(T(math.Sqrt(float64(v[i])))+c.epsilon)
	}
}

// adjust returns the g with which every formula begins.
func (c *coefficients[T]) adjust(grad, w T) T {
	g := T(c.rescale * grad)
	if g > c.high {
		g = c.high
	} else if g < c.low {
		g = c.low
	}
	return g + T(c.decay*w)
}

// flush rounds a subnormal moment to zero. The moment of a weight whose gradient stays zero decays into that range and
// never leaves it, and arithmetic there is many times slower.
func (c *coefficients[T]) flush(x T) T {
	if math.Abs(float64(x)) < float64(c.smallest) {
		return 0
	}
	return x
}
