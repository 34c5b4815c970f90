package stepper

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// A sparse table's gradient is zero in most rows, so its step touches only the others. They are given as runs of
// elements, which fit weights of any shape, and a share of a table that begins or ends inside a row.
//
// The key's state is the same as for a whole step: a moment has an element for every weight, and there is one count of
// steps. SGD and Adam treat each element alone, so they step each run in place. A user's rule may need all its weights
// at once, so it gets copies with the runs put together.

// Run is consecutive elements of the weights.
type Run struct{ From, Len int }

func (r Run) end() int { return r.From + r.Len }

// of returns the run's elements of b.
func (r Run) of(b tensor.Buffer) tensor.Buffer { return b.Slice(r.From, r.end()) }

// TakesRows tells whether UpdateRuns may stand for Update of a gradient that is zero elsewhere. It may if the user has
// allowed that with Lazy, or if a zero gradient moves no weight, which holds for SGD with no momentum and no weight decay.
func (o *Optimizer) TakesRows(key string) bool {
	if o.Lazy {
		return true
	}
	if sgd, isSGD := o.algorithm.(SGD); !isSGD || sgd.Momentum != 0 {
		return false
	}
	_, settings, err := o.lookUp(key)
	return err == nil && (o.WeightDecay == 0 || settings.NoDecay)
}

// UpdateRuns takes a step at once on only some runs of weights, which are ascending and disjoint. grad holds their
// elements one after another. It is one step of the key, even with no runs, and may alternate with Update.
func (o *Optimizer) UpdateRuns(ctx context.Context, key string, weights *tensor.Tensor, grad tensor.Buffer, runs []Run) error {
	if err := checkRuns(weights, grad, runs); err != nil {
		return fmt.Errorf("key %q: %w", key, err)
	}
	k, err := o.Key(key, weights)
	if err != nil {
		return err
	}
	rate, _ := o.Rate.Current()
	s, err := o.nextStep(k, rate, weights, tensor.On(new(vars.Var), grad))
	if err != nil {
		return WithoutRefusal(err)
	}
	if err := o.algorithm.ApplyRuns(ctx, s, runs); err != nil {
		return WithoutRefusal(err)
	}
	k.countStep()
	return nil
}

func checkRuns(weights *tensor.Tensor, grad tensor.Buffer, runs []Run) error {
	if weights == nil || kernel.Wide(weights.DType()) != kernel.Wide(grad.DType()) {
		return fmt.Errorf("the weights are %v and the gradient %v", weights, grad.DType())
	}
	size, end := weights.Len(), 0
	for i, run := range runs {
		switch {
		case run.From < 0 || run.Len < 0 || run.Len > size-run.From:
			return fmt.Errorf("run %d has %d elements from %d, but the weights are %v", i, run.Len, run.From, weights)
		case run.From < end:
			return fmt.Errorf("run %d begins at %d, and the one before ends at %d: want ascending, disjoint runs", i, run.From, end)
		}
		end = run.end()
	}
	if n := totalLen(runs); n != grad.Len() {
		return fmt.Errorf("the runs have %d elements, and the gradient %d", n, grad.Len())
	}
	return nil
}

func totalLen(runs []Run) int {
	n := 0
	for _, run := range runs {
		n += run.Len
	}
	return n
}

// descendRuns applies a formula to some runs of the operands, whose gradient holds only those runs.
func descendRuns(ctx context.Context, d kernel.Descent, all operands, runs []Run) {
	gradFrom := 0
	for _, run := range runs {
		descend(ctx, d, all.sliceWithGradAt(run.From, run.end(), gradFrom))
		gradFrom += run.Len
	}
}

// compactCopies makes copies on the host of the runs of some buffers, and writes them all back together.
type compactCopies struct {
	all   []compactCopy
	batch staging.Batch
}

type compactCopy struct {
	original, compact tensor.Buffer
	runs              []Run
}

// add returns a new vector, which after fill holds the runs of original one after another.
func (copies *compactCopies) add(original tensor.Buffer, runs []Run) *tensor.Tensor {
	vector := tensor.Zeros(original.DType(), totalLen(runs))
	copies.all = append(copies.all, compactCopy{original: original, compact: vector.Buffer(), runs: runs})
	return vector
}

// fill copies the runs to the vectors.
func (copies *compactCopies) fill(ctx context.Context) error {
	copies.eachRun(func(original, compact tensor.Buffer) { copies.batch.Copy(compact, original) })
	return copies.batch.Flush(ctx)
}

// writeBack copies what the vectors hold now to the runs that they came from.
func (copies *compactCopies) writeBack(ctx context.Context) error {
	copies.eachRun(copies.batch.Copy)
	return copies.batch.Flush(ctx)
}

func (copies *compactCopies) eachRun(do func(original, compact tensor.Buffer)) {
	for _, c := range copies.all {
		var place Run // of a run in the vector
		for _, run := range c.runs {
			place = Run{From: place.end(), Len: run.Len}
			do(run.of(c.original), place.of(c.compact))
		}
	}
}
