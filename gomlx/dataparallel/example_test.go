package dataparallel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore/modelstore"
)

const points, steps = 10, 40

// sampler gives each step five of the points.
var sampler, _ = elastic.NewSampler(points, 5, 1)

// pointSet is a train.Dataset of one batch: some points on a line, whose label is the side that they are on.
type pointSet struct {
	chosen []int
	ended  bool
}

func dataset(chosen []int) *pointSet { return &pointSet{chosen: chosen} }

func (*pointSet) Name() string { return "points" }

func (s *pointSet) Reset() { s.ended = false }

func (s *pointSet) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if s.ended {
		return nil, nil, nil, io.EOF
	}
	s.ended = true
	x, y := make([]float32, len(s.chosen)), make([]float32, len(s.chosen))
	for row, i := range s.chosen {
		x[row], y[row] = float32(i)-4.5, float32(i/5)
	}
	return nil, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(x, len(x), 1)}, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(y, len(y), 1)}, nil
}

func model(ctx *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node {
	return []*graph.Node{layers.Dense(ctx, inputs[0], false, 1)}
}

func newConfig() dataparallel.Config {
	backend, err := simplego.New("")
	if err != nil {
		log.Fatal(err)
	}
	cfg := dataparallel.Config{
		Backend: backend, Context: mlcontext.New(), Model: model,
		Loss: losses.BinaryCrossentropyLogits, Optimizer: optimizers.Adam().LearningRate(0.5).Done(),
		EvalMetrics: []metrics.Interface{metrics.NewMeanBinaryLogitsAccuracy("accuracy", "acc")},
	}
	return cfg
}

// onTwoRanks stands for a launcher.
func onTwoRanks(rank func(ctx context.Context, e *engine.Engine, g *collective.Group, hvd *horovod.Session) error) {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, err := engine.New(engine.Config{})
		if err != nil {
			return err
		}
		defer e.Close(ctx)
		hvd, err := horovod.New(ctx, e, g, horovod.Config{})
		if err != nil {
			return err
		}
		defer hvd.Close(ctx)
		return rank(ctx, e, g, hvd)
	})
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	onTwoRanks(func(ctx context.Context, _ *engine.Engine, _ *collective.Group, hvd *horovod.Session) error {
		cfg, testShare := newConfig(), dataset(sampler.Share(0, hvd.Rank(), hvd.Size()))
		trainer, err := dataparallel.New(hvd, cfg)
		for step := 0; step < steps && err == nil; step++ {
			_, err = trainer.Step(ctx, dataset(sampler.Share(step, hvd.Rank(), hvd.Size())))
		}
		if err != nil {
			return err
		}
		_, values, err := trainer.Eval(ctx, testShare)
		if err == nil && hvd.Rank() == 0 {
			fmt.Println("accuracy", cfg.EvalMetrics[0].PrettyPrint(values[0]))
		}
		return err
	})
	// Output: accuracy 100.00%
}

// The second run goes on from the checkpoint of the first.
func ExampleReplica_Trainer() {
	dir, err := os.MkdirTemp("", "checkpoints")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for _, steps := range []int{2, 3} {
		onTwoRanks(func(ctx context.Context, e *engine.Engine, g *collective.Group, hvd *horovod.Session) error {
			cfg := newConfig()
			folder, err := modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Keep: 2, Group: g})
			if err != nil {
				return err
			}
			replica, err := dataparallel.NewReplica(e, cfg, dataset(nil))
			if err != nil {
				return err
			}
			loaded := folder.LoadLatest(ctx, replica.State())
			if err := e.Wait(ctx, loaded); err != nil && !errors.Is(err, modelstore.ErrNoCheckpoint) {
				return err
			}
			trainer, err := replica.Trainer(ctx, hvd)
			if err != nil {
				return err
			}
			for step := loaded.Iteration(); step < steps; step++ {
				if _, err := trainer.Step(ctx, dataset(sampler.Share(step, hvd.Rank(), hvd.Size()))); err != nil {
					return err
				}
				folder.Save(ctx, &modelstore.Checkpoint{Iteration: step + 1, Tensors: replica.State()}) // does not wait
			}
			if hvd.Rank() == 0 {
				fmt.Println("from step", loaded.Iteration(), "to", optimizers.GetGlobalStep(cfg.Context))
			}
			return folder.Close(ctx)
		})
	}
	// Output:
	// from step 0 to 2
	// from step 2 to 3
}

// Alone this is a job of one rank. Under varflow run -n 3 --min-ranks 1, its ranks may be killed at any time.
func ExampleReplica_ElasticTrainer() {
	ctx, cfg := context.Background(), newConfig()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	replica, err := dataparallel.NewReplica(e, cfg, dataset(nil))
	if err != nil {
		log.Fatal(err)
	}
	err = elastic.Run(ctx, e, elastic.Config{State: replica.State()}, func(ctx context.Context, v *elastic.View) error {
		trainer, err := replica.ElasticTrainer(ctx, v)
		for step := v.Step(); step < steps && err == nil; step++ {
			_, err = trainer.Step(ctx, dataset(sampler.Share(step, v.Rank(), v.Size())))
			if errors.Is(err, elastic.ErrSkipped) {
				err = nil // A batch has failed on some rank. No rank has taken this step, and all go on to the next.
			}
		}
		return err
	})
	if err := errors.Join(err, e.Close(ctx)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(optimizers.GetGlobalStep(cfg.Context), "steps")
	// Output: 40 steps
}
