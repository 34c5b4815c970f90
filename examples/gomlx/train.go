package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gomlx/gomlx/backends/simplego"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/examples/internal/mnistdata"
	"github.com/varflow/varflow/gomlx/dataparallel"
)

const seed = 1

// job is what a process keeps while the ranks change.
type job struct {
	cfg            dataparallel.Config
	replica        *dataparallel.Replica
	training, test *mnistdata.Set
	sampler        *elastic.Sampler
	epochs         int
	out            io.Writer
}

// run takes part in the job until that has finished, or ctx ends. With fixed ranks, the job has just one view.
func (o *options) run(ctx context.Context, e *engine.Engine, out io.Writer) (err error) {
	j := &job{epochs: o.epochs, out: out}
	if j.training, j.test, err = mnistdata.Load(ctx, o.data); err != nil {
		return err
	}
	if o.batch > j.training.Len() {
		return fmt.Errorf("-batch is %d: want up to the %d images", o.batch, j.training.Len())
	}
	if j.sampler, err = elastic.NewSampler(j.training.Len(), o.batch, seed); err != nil {
		return err
	}
	backend, err := simplego.New("")
	if err != nil {
		return err
	}
	defer backend.Finalize()
	variables := mlcontext.New()
	variables.SetParam(mlcontext.ParamInitialSeed, int64(seed))
	variables.SetParam(paramHidden, o.hidden)

	j.cfg = dataparallel.Config{
		Backend: backend, Context: variables, Model: model,
		Loss: losses.SparseCategoricalCrossEntropyLogits, Optimizer: optimizers.Adam().LearningRate(0.01).Done(),
		TrainMetrics: []metrics.Interface{metrics.NewSparseCategoricalAccuracy("accuracy", "acc")},
		EvalMetrics:  []metrics.Interface{metrics.NewSparseCategoricalAccuracy("accuracy", "acc")},
	}
	if j.replica, err = dataparallel.NewReplica(e, j.cfg, &oneBatch{set: j.training}); err != nil {
		return err
	}
	cfg := elastic.Config{State: j.replica.State(), CheckpointDir: o.checkpoint, CheckpointEvery: j.sampler.StepsPerEpoch()}
	return elastic.Run(ctx, e, cfg, j.train)
}

// train is called anew whenever the ranks change. It only has to return the error that the change has caused.
func (j *job) train(ctx context.Context, v *elastic.View) error {
	trainer, err := j.replica.ElasticTrainer(ctx, v)
	if err != nil {
		return err
	}
	out := j.out
	if v.Rank() != 0 {
		out = io.Discard
	}
	fmt.Fprintf(out, "from step %d, the job's size is %d\n", v.Step(), v.Size())

	var lossSum float64
	var times []time.Duration
	perEpoch := j.sampler.StepsPerEpoch()
	for step := v.Step(); step < j.epochs*perEpoch; step++ {
		start := time.Now()
		loss, err := trainer.Step(ctx, &oneBatch{set: j.training, chosen: j.sampler.Share(step, v.Rank(), v.Size())})
		switch {
		case errors.Is(err, elastic.ErrSkipped):
			fmt.Fprintln(out, err)
		case err != nil:
			return err
		default:
			lossSum, times = lossSum+loss, append(times, time.Since(start))
		}

		// The figures cover the steps of the epoch that this view has taken.
		if (step+1)%perEpoch == 0 && len(times) > 0 {
			slices.Sort(times)
			fmt.Fprintf(out, "epoch %d: mean loss %.4f, median step %.2f ms, accuracy %s\n", (step+1)/perEpoch,
				lossSum/float64(len(times)), 1000*times[len(times)/2].Seconds(), j.cfg.TrainMetrics[0].PrettyPrint(trainer.Metrics()[0]))
			lossSum, times = 0, nil
			trainer.ResetMetrics()
		}
	}
	return j.report(ctx, v, trainer, out)
}

// report has each rank evaluate its share of the test set. Run checks afterwards that all have the same weights.
func (j *job) report(ctx context.Context, v *elastic.View, trainer *dataparallel.Trainer, out io.Writer) error {
	share := &oneBatch{set: j.test}
	for i := v.Rank(); i < j.test.Len(); i += v.Size() {
		share.chosen = append(share.chosen, i)
	}
	_, values, err := trainer.Eval(ctx, share)
	if err != nil {
		return err
	}
	weights, err := hash(j.cfg.Context)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "weights sha256 %x\ntest accuracy %s\n", weights, j.cfg.EvalMetrics[0].PrettyPrint(values[0]))
	return nil
}
