package dataparallel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/examples/gomlx/dataparallel"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/testutil"
)

const features, steps = 4, 6

// model has what a trainer could get wrong: a regularizer, a constraint that follows each update, and two variables
// whose gradient is one node.
func model(width int) train.ModelFn {
	return func(ctx *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node {
		g := inputs[0].Graph()
		hidden := graph.Tanh(layers.DenseWithBias(ctx.In("z"), inputs[0], width))
		a, b := ctx.VariableWithValue("a", float32(0.1)), ctx.VariableWithValue("b", float32(-0.2))
		train.AddLoss(ctx, graph.MulScalar(graph.ReduceAllSum(graph.Square(ctx.In("z").In("dense").GetVariable("weights").ValueGraph(g))), 0.01))
		train.AddPerStepUpdateGraphFn(ctx, g, func(_ *mlcontext.Context, g *graph.Graph) {
			a.SetValueGraph(graph.ClipScalar(a.ValueGraph(g), 0.09, 0.11))
		})
		return []*graph.Node{graph.Add(layers.DenseWithBias(ctx.In("y"), hidden, 1), graph.Add(a.ValueGraph(g), b.ValueGraph(g)))}
	}
}

// rows is a dataset that gives the rows from first on of each batch of eight.
type rows struct {
	first, n, step int
	instead        func() ([]*tensors.Tensor, error) // replaces the next batch's inputs, and is then dropped
}

func (*rows) Name() string { return "rows" }

func (r *rows) Reset() { r.step = 0 }

func (r *rows) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	var x, y []float32
	for i := range r.n {
		source := rand.New(rand.NewPCG(uint64(r.step), uint64(r.first+i)))
		for range features {
			x = append(x, float32(source.NormFloat64()))
		}
		y = append(y, x[len(x)-1]*x[len(x)-2]+1)
	}
	inputs = []*tensors.Tensor{tensors.FromFlatDataAndDimensions(x, r.n, features)}
	if instead := r.instead; instead != nil {
		r.instead = nil
		inputs, err = instead()
	}
	r.step++
	return nil, inputs, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(y, r.n, 1)}, err
}

func shareOf(r testutil.Rank) *rows { return &rows{first: 4 * r.Group.Rank(), n: 4} }

// config gives each rank other weights to start with.
func config(t *testing.T, rank int, optimizer optimizers.Interface) dataparallel.Config {
	backend, err := simplego.New("")
	assert.NoError(t, err)
	variables := mlcontext.New()
	variables.SetParam(mlcontext.ParamInitialSeed, int64(7+rank))
	return dataparallel.Config{Backend: backend, Context: variables, Model: model(3), Loss: losses.MeanSquaredError, Optimizer: optimizer}
}

func sgd() optimizers.Interface {
	return optimizers.StochasticGradientDescent().WithLearningRate(0.1).Done()
}

func weights(ctx *mlcontext.Context) (all []float32) {
	for v := range ctx.IterVariables() {
		if v.Trainable {
			all = append(all, tensors.MustCopyFlatData[float32](v.MustValue())...)
		}
	}
	return all
}

func TestTwoRanksMatchGoMLXAtTwiceTheBatch(t *testing.T) {
	for name, optimizer := range map[string]func() optimizers.Interface{"sgd": sgd, "adam": optimizers.Adam().LearningRate(0.05).Done} {
		t.Run(name, func(t *testing.T) {
			plain, whole := config(t, 0, optimizer()), &rows{n: 8}
			reference := train.NewTrainer(plain.Backend, plain.Context, plain.Model, plain.Loss, plain.Optimizer, nil, nil)
			var want []float64
			for range steps {
				spec, inputs, labels, _ := whole.Yield()
				results, err := reference.TrainStep(spec, inputs, labels)
				require.NoError(t, err)
				want = append(want, float64(tensors.ToScalar[float32](results[0])))
			}

			var got [2][]float32
			testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
				cfg, dataset := config(t, r.Group.Rank(), optimizer()), shareOf(r)
				trainer, err := dataparallel.New(r.Session, cfg)
				for step := 0; step < steps && err == nil; step++ {
					var loss float64
					loss, err = trainer.Step(ctx, dataset)
					assert.InDelta(t, want[step], loss, 1e-5)
				}
				got[r.Group.Rank()] = weights(cfg.Context)
				return err
			})
			require.Equal(t, got[0], got[1])
			require.InDeltaSlice(t, weights(plain.Context), got[0], 1e-5)
		})
	}
}

func TestAFailureOnOneRankReachesTheOther(t *testing.T) {
	expired, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("out of time"))
	faults := map[string]func() ([]*tensors.Tensor, error){
		"the disk is gone":      func() ([]*tensors.Tensor, error) { return nil, errors.New("the disk is gone") },
		"the loader has a bug":  func() ([]*tensors.Tensor, error) { panic("the loader has a bug") },
		"the dataset has ended": func() ([]*tensors.Tensor, error) { return nil, io.EOF },
		"no inputs":             func() ([]*tensors.Tensor, error) { return nil, nil },
		"out of time":           nil,
	}
	for text, fault := range faults {
		for _, failing := range []int{0, 2} { // before the broadcast, and after
			var got [2][]float32
			testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
				cfg, dataset := config(t, r.Group.Rank(), sgd()), shareOf(r)
				trainer, err := dataparallel.New(r.Session, cfg)
				for step := 0; step < 4 && err == nil; step++ {
					if step != failing {
						_, err = trainer.Step(ctx, dataset)
						continue
					}
					before, stepCtx := weights(cfg.Context), ctx
					if r.Group.Rank() == 1 {
						if dataset.instead = fault; fault == nil {
							stepCtx = expired
						}
					}
					_, failure := trainer.Step(stepCtx, dataset)
					blamed, ok := errors.AsType[*collective.RankError](failure)
					assert.True(t, ok && blamed.Rank == 1, failure)
					assert.ErrorContains(t, failure, text)
					assert.Equal(t, text == "the dataset has ended", errors.Is(failure, dataparallel.ErrEndOfData))
					if step > 0 {
						assert.Equal(t, before, weights(cfg.Context))
					}
				}
				got[r.Group.Rank()] = weights(cfg.Context)
				return err
			})
			require.Equal(t, got[0], got[1], text)
		}
	}
}

func TestABatchThatDoesNotFitTheModelFailsAllRanks(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		dataset := shareOf(r)
		trainer, err := dataparallel.New(r.Session, config(t, 0, sgd()))
		if err == nil {
			_, err = trainer.Step(ctx, dataset)
		}
		if err != nil {
			return err
		}
		if r.Group.Rank() == 0 {
			dataset.instead = func() ([]*tensors.Tensor, error) {
				return []*tensors.Tensor{tensors.FromScalarAndDimensions(float32(1), 4, features+1)}, nil
			}
		}
		_, failure := trainer.Step(ctx, dataset)
		assert.ErrorContains(t, failure, "rank 0: ")
		assert.ErrorContains(t, failure, "shape")
		_, err = trainer.Step(ctx, dataset)
		return err
	})
}

func TestDifferentModelsAreRefused(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		cfg := config(t, 0, sgd())
		cfg.Model = model(3 + r.Group.Rank())
		trainer, err := dataparallel.New(r.Session, cfg)
		for step := 0; step < 2 && err == nil; step++ {
			_, failure := trainer.Step(ctx, shareOf(r))
			assert.ErrorIs(t, failure, collective.ErrMismatch)
		}
		return err
	})
}

func TestALostRankIsNotTheEndOfTheData(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		trainer, err := dataparallel.New(r.Session, config(t, 0, sgd()))
		if err == nil && r.Group.Rank() == 0 {
			_, failure := trainer.Step(ctx, shareOf(r))
			assert.ErrorIs(t, failure, collective.ErrRankLost)
			assert.NotErrorIs(t, failure, dataparallel.ErrEndOfData)
		}
		return err
	})
}

func Example() {
	_ = collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		backend, _ := simplego.New("")
		trainer, _ := dataparallel.New(hvd, dataparallel.Config{
			Backend: backend, Context: mlcontext.New(), Model: model(3), Loss: losses.MeanSquaredError, Optimizer: sgd(),
		})

		dataset := &rows{first: 4 * g.Rank(), n: 4}
		if g.Rank() == 1 {
			dataset.instead = func() ([]*tensors.Tensor, error) { return nil, io.ErrUnexpectedEOF }
		}
		_, first := trainer.Step(ctx, dataset)
		_, second := trainer.Step(ctx, dataset)
		if g.Rank() == 0 {
			fmt.Println(first, "|", second)
		}
		return nil
	})
	// Output: op "broadcast value gomlx": rank 1: dataset "rows": unexpected EOF | <nil>
}
