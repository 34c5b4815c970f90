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
	e         *engine.Engine
	hvd       *horovod.Session
	optimizer *horovod.Optimizer
	net       *network
	loader    *loader
	passes    [ahead]*pass
}

func newTrainer(j *job, e *engine.Engine, hvd *horovod.Session) (*trainer, error) {
	t := &trainer{job: j, e: e, hvd: hvd, net: newNetwork(), loader: newLoader(j, hvd.Rank(), hvd.Size())}
	for i := range t.passes {
		t.passes[i] = newPass(t.loader.rows())
	}
	// The ranks sum the gradients of their images, so rescaling gives the mean over the whole batch.
	sgd, err := optim.NewSGD(optim.Config{
		LearningRate: 0.1, Momentum: 0.9, Rescale: 1.0 / batchSize, Schedule: optim.Cosine(j.steps()),
	})
	if err != nil {
		return nil, err
	}
	t.optimizer, err = horovod.NewOptimizer(hvd, sgd, t.net.params(), horovod.OptimizerConfig{Op: collective.Sum})
	return t, err
}

func (t *trainer) train(ctx context.Context) error {
	if t.hvd.Rank() == 0 {
		t.net.randomize(ctx, t.e)
	}
	t.hvd.BroadcastParameters(ctx, t.net.params(), 0)

	progress := newProgress(t.job, t.hvd.Rank() == 0)
	defer progress.clear()
	var scopes [ahead]*engine.Scope
	pushed, end := 0, t.steps()
	for step := 0; step < end; step++ {
		for ; pushed < min(step+ahead, end); pushed++ {
			var stepCtx context.Context
			stepCtx, scopes[pushed%ahead] = t.e.Scope(ctx)
			t.pushStep(stepCtx, pushed, t.passes[pushed%ahead])
		}

		// A step's scope reports its failure, from whichever rank. Its update was then skipped on all of them.
		switch p, err := t.passes[step%ahead], scopes[step%ahead].Wait(ctx); {
		case err == nil:
			if progress.step(step, p.meanLoss()); p.anyInterrupted() {
				end = pushed // every rank sees the same votes at the same step
			}
		case errors.Is(err, errBadBatch):
			progress.clear()
			t.out.Printf("rank %d skips step %d: %v", t.hvd.Rank(), step, crossRankCause(err))
			progress.step(step, math.NaN())
		default:
			return fmt.Errorf("step %d: %w", step, err)
		}
	}
	if end < t.steps() {
		progress.clear()
		t.out.Printf("rank %d stops after step %d", t.hvd.Rank(), end-1)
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

	net.output.backward(ctx, e, p.hidden, p.dLogits)
	linalg.Gemm(ctx, e, p.dHidden, blas.NoTrans, blas.Trans, 1, p.dLogits, net.output.weights.Value, 0)
	e.Push(ctx, ops.Op{Name: "relu backward", Run: p.reluBackward}, vars.Read(p.hidden), vars.Write(p.dHidden))
	net.hidden.backward(ctx, e, p.images, p.dHidden)
	t.optimizer.Step(ctx)

	vote := 0.0
	if t.interrupted.Err() != nil {
		vote = 1
	}
	linalg.Fill(ctx, e, p.votes, vote)
	totals := []*tensor.Tensor{p.loss, p.votes}
	t.hvd.GroupedAllReduce(ctx, "totals", totals, totals, collective.Sum)
}

// crossRankCause picks the cause out of a step's errors: each all-reduce of the step has failed with the same one.
func crossRankCause(err error) error {
	if cause, ok := errors.AsType[*collective.RankError](err); ok {
		return cause
	}
	return err
}
