package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/blas"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	batchSize = 128 // over all ranks
	// ahead is how many steps are in the engine at once, so that one loads while another computes.
	ahead = 2
)

// trainer is one rank's share of the training.
type trainer struct {
	*job
	e      *engine.Engine
	hvd    *horovod.Session
	sgd    *optim.Optimizer
	net    *network
	loader *loader
	passes [ahead]*pass
}

func newTrainer(j *job, e *engine.Engine, hvd *horovod.Session) (*trainer, error) {
	// The ranks sum the gradients of their images, so rescaling gives the mean over the whole batch.
	sgd, err := optim.NewSGD(optim.Config{
		LearningRate: 0.1, Momentum: 0.9, Rescale: 1.0 / batchSize, Schedule: optim.Cosine(j.steps()),
	})
	t := &trainer{job: j, e: e, hvd: hvd, sgd: sgd, net: newNetwork(), loader: newLoader(j, hvd.Rank(), hvd.Size())}
	for i := range t.passes {
		t.passes[i] = newPass(t.loader.rows())
	}
	return t, err
}

func (t *trainer) train(ctx context.Context) error {
	if t.hvd.Rank() == 0 {
		t.net.randomize(ctx, t.e)
	}
	for _, p := range t.net.params() {
		t.hvd.Broadcast(ctx, p.name, p.value, p.value, 0)
	}

	progress := newProgress(t.job, t.hvd.Rank() == 0)
	defer progress.clear()
	var scopes [ahead]*engine.Scope
	for next := range t.steps() + ahead {
		i := next % ahead
		if step := next - ahead; step >= 0 {
			// A step's scope reports its failure, from whichever rank. Its updates were skipped on all of them.
			switch err := scopes[i].Wait(ctx); {
			case err == nil:
				progress.step(step, t.passes[i].meanLoss())
			case errors.Is(err, errBadBatch):
				progress.clear()
				t.out.Printf("rank %d skips step %d: %v", t.hvd.Rank(), step, crossRankCause(err))
				progress.step(step, math.NaN())
			default:
				return fmt.Errorf("step %d: %w", step, err)
			}
		}
		if next < t.steps() {
			var stepCtx context.Context
			stepCtx, scopes[i] = t.e.Scope(ctx)
			t.pushStep(stepCtx, next, t.passes[i])
		}
	}
	return nil
}

// pushStep pushes one step in program order. The engine finds what can overlap: the output layer's gradients travel
// while the hidden layer's are still being computed.
func (t *trainer) pushStep(ctx context.Context, step int, p *pass) {
	e, net := t.e, t.net
	e.Push(ctx, t.loader.load(step, p), vars.Overwrite(p.images), vars.Overwrite(p.labels))
	net.forward(ctx, e, p)
	e.Push(ctx, ops.Op{Name: "loss", Run: p.crossEntropy},
		vars.Read(p.logits), vars.Read(p.labels), vars.Overwrite(p.dLogits), vars.Overwrite(p.loss))
	t.hvd.AllReduce(ctx, "loss", p.loss, p.loss, collective.Sum)

	t.pushGradients(ctx, &net.output, p.hidden, p.dLogits)
	linalg.Gemm(ctx, e, p.dHidden, blas.NoTrans, blas.Trans, 1, p.dLogits, net.output.weights.value, 0)
	e.Push(ctx, ops.Op{Name: "relu backward", Run: p.reluBackward}, vars.Read(p.hidden), vars.Write(p.dHidden))
	t.pushGradients(ctx, &net.hidden, p.images, p.dHidden)

	for _, param := range net.params() {
		t.sgd.Step(ctx, e, param.name, param.value, param.grad)
	}
}

// pushGradients computes a layer's gradients, and sums them over the ranks.
func (t *trainer) pushGradients(ctx context.Context, l *layer, input, dOutput *tensor.Tensor) {
	linalg.Gemm(ctx, t.e, l.weights.grad, blas.Trans, blas.NoTrans, 1, input, dOutput, 0)
	linalg.SumRows(ctx, t.e, l.bias.grad, dOutput)
	for _, p := range []*param{&l.weights, &l.bias} {
		t.hvd.AllReduce(ctx, p.name, p.grad, p.grad, collective.Sum)
	}
}

// crossRankCause picks the cause out of a step's errors: each all-reduce of the step has failed with the same one.
func crossRankCause(err error) error {
	if cause, ok := errors.AsType[*collective.RankError](err); ok {
		return cause
	}
	return err
}
