package stepper

import (
	"context"
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/tensor"
)

// SGD is stochastic gradient descent.
type SGD struct{ Momentum float64 }

func (r SGD) String() string { return fmt.Sprintf("SGD with Momentum %v", r.Momentum) }

// StateSize implements [Algorithm].
func (r SGD) StateSize() (moments, scalars int) { return r.formula().Moments(), 0 }

func (r SGD) formula() kernel.Formula {
	if r.Momentum == 0 {
		return kernel.Plain
	}
	return kernel.Momentum
}

// Apply implements [Algorithm].
func (r SGD) Apply(ctx context.Context, s *Step) error {
	return s.applyFormula(ctx, r.descent(s))
}

// ApplyRuns implements [Algorithm].
func (r SGD) ApplyRuns(ctx context.Context, s *Step, runs []Run) error {
	return s.applyFormulaToRuns(ctx, r.descent(s), runs)
}

func (r SGD) descent(s *Step) kernel.Descent {
	return kernel.Descent{
		Formula: r.formula(), Rate: s.rate, Rescale: s.rescale, Clip: s.clip, Decay: s.decay, Beta1: r.Momentum,
	}
}

// Adam is Adam, or AdamW if its weight decay is decoupled from the gradient.
type Adam struct {
	Beta1, Beta2, Epsilon float64
	Decoupled             bool
}

func (r Adam) String() string {
	name := "Adam"
	if r.Decoupled {
		name = "AdamW"
	}
	return fmt.Sprintf("%s with Beta1 %v, Beta2 %v and Epsilon %v", name, r.Beta1, r.Beta2, r.Epsilon)
}

// StateSize implements [Algorithm].
func (Adam) StateSize() (moments, scalars int) { return kernel.Adam.Moments(), 0 }

// Apply implements [Algorithm].
func (r Adam) Apply(ctx context.Context, s *Step) error {
	return s.applyFormula(ctx, r.descent(s))
}

// ApplyRuns implements [Algorithm].
func (r Adam) ApplyRuns(ctx context.Context, s *Step, runs []Run) error {
	return s.applyFormulaToRuns(ctx, r.descent(s), runs)
}

func (r Adam) descent(s *Step) kernel.Descent {
	// The corrections of the moments' bias are the same for all weights, so they go into the rate and the epsilon.
	correction1, correction2 := 1-Power(r.Beta1, s.number), math.Sqrt(1-Power(r.Beta2, s.number))
	d := kernel.Descent{
		Formula: kernel.Adam, Rate: s.rate * (correction2 / correction1), Rescale: s.rescale, Clip: s.clip,
		Beta1: r.Beta1, Beta2: r.Beta2, Epsilon: r.Epsilon, Decay: s.decay, Keep: 1,
	}
	if r.Decoupled {
		d.Epsilon *= correction2
		d.Decay, d.Keep = 0, 1-float64(s.rate*s.decay)
	}
	return d
}

// Power returns x to the power n. Unlike math.Pow it has the same bits on every processor.
func Power(x float64, n int) float64 {
	if n < 0 {
		return 1 / Power(x, -n)
	}
	result := 1.0
	for ; n > 0; n /= 2 {
		if n%2 == 1 {
			result = float64(result * x)
		}
		x = float64(x * x)
	}
	return result
}

// applyFormula takes the step on all the weights, wherever they are.
func (s *Step) applyFormula(ctx context.Context, d kernel.Descent) error {
	if s.onDevice() {
		return descendStaged(ctx, d, s.operands(), []Run{{Len: s.weights.Len()}})
	}
	descend(ctx, d, s.operands())
	return nil
}

// applyFormulaToRuns takes the step on some runs of the weights, wherever they are.
func (s *Step) applyFormulaToRuns(ctx context.Context, d kernel.Descent, runs []Run) error {
	if s.onDevice() {
		return descendStaged(ctx, d, s.operands(), runs)
	}
	descendRuns(ctx, d, s.operands(), runs)
	return nil
}

// descend applies a formula to all the operands, on as many workers as they are worth.
func descend(ctx context.Context, d kernel.Descent, all operands) {
	if all.weights.Len() <= fanout.RangeLength {
		descendHere(&d, &all) // most tensors are small, and this way they allocate nothing
		return
	}
	descendInRanges(ctx, d, all)
}

// descendInRanges is a function of its own because its closure moves the arguments to the heap.
func descendInRanges(ctx context.Context, d kernel.Descent, all operands) {
	fanout.Ranges(ctx, "part of step", all.weights.Len(), func(_, from, to int) {
		part := all.slice(from, to)
		descendHere(&d, &part)
	})
}

// descendHere applies a formula on the calling goroutine.
func descendHere(d *kernel.Descent, part *operands) {
	if kernel.IsHalf(part.weights.DType()) || kernel.IsHalf(part.grad.DType()) {
		descendWidened(d, part)
	} else {
		d.Apply(part.weights, part.grad, part.moments[0], part.moments[1])
	}
}

// descendWidened takes half floats through float32, in blocks that stay in the first-level cache.
func descendWidened(d *kernel.Descent, all *operands) {
	tmp := borrowScratch()
	defer tmp.giveBack()
	for from := 0; from < all.weights.Len(); from += blockLength {
		b := all.slice(from, min(from+blockLength, all.weights.Len()))
		weights, grad := b.weights, b.grad
		if kernel.IsHalf(grad.DType()) {
			grad = tensor.BufferOf(tmp.grad[:grad.Len()])
			kernel.Widen(tmp.grad[:], b.grad)
		}
		if !kernel.IsHalf(weights.DType()) {
			d.Apply(weights, grad, b.moments[0], b.moments[1])
			continue
		}
		master := tmp.master[:weights.Len()]
		tmp.widenWeights(master, weights, b.remainder)
		d.Apply(tensor.BufferOf(master), grad, b.moments[0], b.moments[1])
		tmp.narrowWeights(weights, b.remainder, master)
	}
}

// operands is the memory of a step. What the step lacks is the zero Buffer.
type operands struct {
	weights, grad, remainder tensor.Buffer
	moments                  [2]tensor.Buffer
}

func (s *Step) operands() operands {
	all := operands{weights: s.weights.Buffer(), grad: s.grad.Buffer(), remainder: s.key.remainder}
	for i, moment := range s.key.algorithmState {
		all.moments[i] = moment.Buffer()
	}
	return all
}

func (o *operands) slice(from, to int) operands { return o.sliceWithGradAt(from, to, from) }

// sliceWithGradAt is slice for a gradient that has the element of weight from at index gradFrom.
func (o *operands) sliceWithGradAt(from, to, gradFrom int) operands {
	part := o.sliceState(from, to)
	part.weights, part.grad = o.weights.Slice(from, to), o.grad.Slice(gradFrom, gradFrom+to-from)
	return part
}

// sliceState is slice without the weights and the gradient.
func (o *operands) sliceState(from, to int) operands {
	return operands{
		remainder: kernel.SliceIfAny(o.remainder, from, to),
		moments:   [2]tensor.Buffer{kernel.SliceIfAny(o.moments[0], from, to), kernel.SliceIfAny(o.moments[1], from, to)},
	}
}
