package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/simplego"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/varflow/varflow/examples/gomlx/dataparallel"
	"github.com/varflow/varflow/examples/internal/mnistdata"
	"github.com/varflow/varflow/horovod"
)

const seed = 1

func (o *options) train(ctx context.Context, hvd *horovod.Session, out io.Writer) error {
	training, test, err := mnistdata.Load(ctx, o.data)
	if err != nil {
		return err
	}
	if o.batch%hvd.Size() != 0 || o.batch > training.Len() {
		return fmt.Errorf("-batch is %d: want a multiple of the %d ranks, up to the %d images", o.batch, hvd.Size(), training.Len())
	}
	backend, err := simplego.New("")
	if err != nil {
		return err
	}
	defer backend.Finalize()
	variables := mlcontext.New()
	variables.SetParam(mlcontext.ParamInitialSeed, int64(seed+hvd.Rank())) // rank 0's weights win
	variables.SetParam(paramHidden, o.hidden)

	trainer, err := dataparallel.New(hvd, dataparallel.Config{
		Backend: backend, Context: variables, Model: model,
		Loss: losses.SparseCategoricalCrossEntropyLogits, Optimizer: optimizers.Adam().LearningRate(0.01).Done(),
	})
	if err != nil {
		return err
	}
	dataset := &shard{set: training, rank: hvd.Rank(), size: hvd.Size(), batch: o.batch}
	for epoch := 1; epoch <= o.epochs; epoch++ {
		loss, step, err := trainEpoch(ctx, trainer, dataset)
		if err != nil {
			return fmt.Errorf("epoch %d: %w", epoch, err)
		}
		fmt.Fprintf(out, "epoch %d: mean loss %.4f, median step %.2f ms\n", epoch, loss, 1000*step.Seconds())
	}
	return report(ctx, hvd, backend, variables, test, out)
}

func trainEpoch(ctx context.Context, trainer *dataparallel.Trainer, dataset train.Dataset) (meanLoss float64, medianStep time.Duration, err error) {
	var total float64
	var steps []time.Duration
	for dataset.Reset(); ; {
		start := time.Now()
		loss, err := trainer.Step(ctx, dataset)
		if errors.Is(err, dataparallel.ErrEndOfData) {
			slices.Sort(steps)
			return total / float64(len(steps)), steps[len(steps)/2], nil
		} else if err != nil {
			return 0, 0, err
		}
		total, steps = total+loss, append(steps, time.Since(start))
	}
}

// report checks that all ranks have the same weights, and prints their hash and accuracy.
func report(ctx context.Context, hvd *horovod.Session, backend backends.Backend, variables *mlcontext.Context, test *mnistdata.Set, out io.Writer) error {
	mine, err := hash(variables)
	if err != nil {
		return err
	}
	if first, err := horovod.BroadcastValue(ctx, hvd, "hash", mine, 0); err != nil || !bytes.Equal(first, mine) {
		return cmp.Or(err, errors.New("the weights differ from those of rank 0"))
	}
	if hvd.Rank() != 0 {
		return nil
	}
	share, err := accuracy(backend, variables, test)
	if err == nil {
		fmt.Fprintf(out, "weights sha256 %x\ntest accuracy %.2f%%\n", mine, 100*share)
	}
	return err
}
