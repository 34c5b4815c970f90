package optim

import (
	"math"
	"unsafe"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// apply takes one step.
func (o *Optimizer) apply(s state, rate float64, weights, grad tensor.Buffer) error {
	steps := &tensor.Data[int64](s[0])[0]
	t := *steps + 1
	if o.cfg.Schedule != nil {
		factor := o.cfg.Schedule(int(t))
		if err := within("the schedule's factor", factor, math.Inf(1)); err != nil {
			return err
		}
		rate *= factor
	}
	if o.adam {
		rate *= math.Sqrt(1-math.Pow(o.cfg.Beta2, float64(t))) / (1 - math.Pow(o.cfg.Beta1, float64(t)))
	}
	*steps = t

	switch weights.DType() {
	case tensor.F32:
		descend(o, s, 0, rate, tensor.Elements[float32](weights), tensor.Elements[float32](grad))
	case tensor.F64:
		descend(o, s, 0, rate, tensor.Elements[float64](weights), tensor.Elements[float64](grad))
	default:
		const block = 2048
		w, g := make([]float32, block), make([]float32, block)
		for from := 0; from < weights.Len(); from += block {
			n := min(block, weights.Len()-from)
			kernel.Widen(w, weights.Slice(from, from+n))
			kernel.Widen(g, grad.Slice(from, from+n))
			descend(o, s, from, rate, w[:n], g[:n])
			kernel.Narrow(weights.Slice(from, from+n), w[:n])
		}
	}
	return nil
}

// descend updates the weights w, whose state starts at element from.
func descend[T float32 | float64](o *Optimizer, s state, from int, learningRate float64, w, grad []T) {
	c := &o.cfg
	rate, rescale, clip, decay := T(learningRate), T(c.Rescale), T(c.Clip), T(c.WeightDecay)
	adjusted := func(i int) T {
		g := rescale * grad[i]
		if g > clip {
			g = clip
		} else if g < -clip {
			g = -clip
		}
		return g + decay*w[i]
	}
	moment := func(i int) []T { return tensor.Data[T](s[i])[from:][:len(w)] }

	switch {
	case o.adam:
		m, v := moment(1), moment(2)
		beta1, rest1, beta2, rest2, epsilon := T(c.Beta1), T(1-c.Beta1), T(c.Beta2), T(1-c.Beta2), T(c.Epsilon)
		for i := range w {
			g := adjusted(i)
			m[i] = flush(beta1*m[i] + rest1*g)
			v[i] = flush(beta2*v[i] + rest2*g*g)
			w[i] -= rate * m[i] / (T(math.Sqrt(float64(v[i]))) + epsilon)
		}
	case c.Momentum != 0:
		m, momentum := moment(1), T(c.Momentum)
		for i := range w {
			m[i] = flush(momentum*m[i] - rate*adjusted(i))
			w[i] += m[i]
		}
	default:
		for i := range w {
			w[i] -= rate * adjusted(i)
		}
	}
}

// flush rounds a subnormal moment to zero. The moment of a weight whose gradient stays zero decays into that range and
// never leaves it, and arithmetic there is many times slower.
func flush[T float32 | float64](x T) T {
	smallest := 0x1p-126
	if unsafe.Sizeof(x) == 8 {
		smallest = 0x1p-1022
	}
	if math.Abs(float64(x)) < smallest {
		return 0
	}
	return x
}
