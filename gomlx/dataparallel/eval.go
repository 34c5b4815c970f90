package dataparallel

import (
	"context"
	"errors"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// Eval resets each rank's dataset, and runs the model in inference mode on all its batches. All ranks call it, each with
// its own share of the samples. The shares may differ in their batches' sizes and number, and may be empty. It returns the
// mean loss over all samples, and the values of Config.EvalMetrics in their order, on every rank.
//
// It changes no variable. It fails on all ranks as [Trainer.Step] does, but is no commit of an elastic job.
func (t *Trainer) Eval(ctx context.Context, dataset train.Dataset) (loss float64, metrics []*tensors.Tensor, err error) {
	e := evaluation{trainer: t, dataset: dataset, meter: meter{model: t.model, metrics: t.model.EvalMetrics}}
	defer e.meter.reset()
	if err := t.ranks.settle(ctx, e.run(ctx)); err != nil {
		return 0, nil, err
	}
	return e.lossSum / e.weight, e.meter.values(), nil
}

// evaluation is one call of Eval. The ranks take their batches in step, and one whose dataset has ended goes on with none.
type evaluation struct {
	trainer *Trainer
	dataset train.Dataset
	meter   meter

	batches         int
	ended, allEnded bool
	lossSum, weight float64
}

func (e *evaluation) run(ctx context.Context) error {
	if e.dataset == nil {
		return errors.New("the dataset is nil")
	}
	if err := e.trainer.ready(ctx); err != nil {
		return err
	}
	if err := try(func() error { e.dataset.Reset(); return nil }); err != nil {
		return err
	}
	for ; !e.allEnded; e.batches++ {
		if err := e.nextBatch(ctx); err != nil {
			return err
		}
	}
	if e.weight == 0 {
		return common(errNoSamples)
	}
	return nil
}

func (e *evaluation) nextBatch(ctx context.Context) error {
	t := e.trainer
	var b batch
	defer b.finalize()
	if !e.ended {
		err := b.read(t.model, e.dataset, false)
		e.ended = err == ErrEndOfData //nolint:errorlint // read returns the very value, and a dataset's own error is a fault
		if err != nil && !e.ended {
			return err
		}
	}
	if !e.ended {
		if err := t.shareVariables(ctx, b.program.common); err != nil {
			return err
		}
		// The state of the random numbers stays as it is, so each batch needs a stream of its own.
		if err := b.forward(e.batches*t.ranks.Size() + t.ranks.Rank()); err != nil {
			return err
		}
	}

	all, err := t.ranks.addUp(ctx, &b, nil)
	if err != nil {
		return err
	}
	e.allEnded = all.ended == t.ranks.Size()
	if all.weight == 0 {
		return nil
	}
	e.lossSum += all.weight * all.loss
	e.weight += all.weight
	got, err := e.meter.measure(ctx, t.ranks, &b, all)
	if err != nil {
		return err
	}
	return e.meter.record(got)
}
