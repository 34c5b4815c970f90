package dataparallel_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/batchnorm"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers/cosineschedule"

	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/testutil"
)

const features = 4

// must is for what only a broken test can fail. Ranks are goroutines, which may not call FailNow.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rowWise treats each row by itself, so that ranks must match one process. It has what a trainer could get wrong: a
// regularizer, a constraint that follows each update, two variables whose gradient is one node, and a schedule, which
// changes a counter and the learning rate in the forward pass.
func rowWise(ctx *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node {
	g := inputs[0].Graph()
	cosineschedule.New(ctx, g, dtypes.Float32).LearningRate(0.05).PeriodInSteps(20).Done()
	hidden := graph.Tanh(layers.DenseWithBias(ctx.In("z"), inputs[0], 3))
	a, b := ctx.VariableWithValue("a", float32(0.1)), ctx.VariableWithValue("b", float32(-0.2))
	train.AddLoss(ctx, graph.MulScalar(graph.ReduceAllSum(graph.Square(ctx.In("z").In("dense").GetVariable("weights").ValueGraph(g))), 0.01))
	train.AddPerStepUpdateGraphFn(ctx, g, func(_ *mlcontext.Context, g *graph.Graph) {
		a.SetValueGraph(graph.ClipScalar(a.ValueGraph(g), 0.09, 0.11))
	})
	return []*graph.Node{graph.Add(layers.DenseWithBias(ctx.In("y"), hidden, 1), graph.Add(a.ValueGraph(g), b.ValueGraph(g)))}
}

// stateful adds the statistics of batch normalization, and random numbers.
func stateful(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
	x := batchnorm.New(ctx, inputs[0], -1).UseBackendInference(false).Done()
	return rowWise(ctx, spec, []*graph.Node{layers.DropoutStatic(ctx, x, 0.25)})
}

// config gives each rank other weights to start with.
func config(rank int, model train.ModelFn) dataparallel.Config {
	variables := mlcontext.New()
	variables.SetParam(mlcontext.ParamInitialSeed, int64(7+rank))
	return dataparallel.Config{
		Backend: must(simplego.New("")), Context: variables, Model: model,
		Loss: losses.MeanSquaredError, Optimizer: optimizers.Adam().Done(),
	}
}

// oracle is GoMLX's own trainer.
func oracle(cfg dataparallel.Config) *train.Trainer {
	return train.NewTrainer(cfg.Backend, cfg.Context, cfg.Model, cfg.Loss, cfg.Optimizer, cfg.TrainMetrics, cfg.EvalMetrics)
}

// samples returns n samples of a step, from first on.
func samples(step, first, n int) (inputs, labels []*tensors.Tensor) {
	x, y := []float32{}, []float32{}
	for i := range n {
		source := rand.New(rand.NewPCG(uint64(step), uint64(first+i)))
		for range features {
			x = append(x, float32(source.NormFloat64()))
		}
		y = append(y, float32(source.IntN(2)))
	}
	return []*tensors.Tensor{tensors.FromFlatDataAndDimensions(x, n, features)}, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(y, n, 1)}
}

// yields is a dataset that calls a function.
type yields func() (spec any, inputs, labels []*tensors.Tensor, err error)

func (yields) Name() string { return "test" }

func (yields) Reset() {}

func (y yields) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) { return y() }

// share is a rank's part of a step's batch, in which the ranks have so many rows.
func share(step, rank int, rows ...int) yields {
	first := 0
	for _, n := range rows[:rank] {
		first += n
	}
	return func() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
		inputs, labels := samples(step, first, rows[rank])
		return nil, inputs, labels, nil
	}
}

// batches yields the samples of step 0 from first on, in batches of these sizes, and then ends.
func batches(first int, sizes ...int) yields {
	return func() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
		if len(sizes) == 0 {
			return nil, nil, nil, io.EOF
		}
		inputs, labels := samples(0, first, sizes[0])
		first, sizes = first+sizes[0], sizes[1:]
		return nil, inputs, labels, nil
	}
}

func failing(err error) yields {
	return func() (any, []*tensors.Tensor, []*tensors.Tensor, error) { return nil, nil, nil, err }
}

// bits returns the bytes of every variable.
func bits(ctx *mlcontext.Context) map[string]string {
	all := map[string]string{}
	for v := range ctx.IterVariables() {
		if err := v.MustValue().ConstBytes(func(data []byte) { all[v.ScopeAndName()] = fmt.Sprintf("%x", data) }); err != nil {
			panic(err)
		}
	}
	return all
}

func hash(ctx *mlcontext.Context) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, bits(ctx))))
}

// floats returns the float32 variables of ctx that like has too.
func floats(ctx, like *mlcontext.Context) map[string]float32 {
	all := map[string]float32{}
	for v := range ctx.IterVariables() {
		if v.DType() == dtypes.Float32 && like.GetVariableByScopeAndName(v.Scope(), v.Name()) != nil {
			for i, x := range tensors.MustCopyFlatData[float32](v.MustValue()) {
				all[fmt.Sprint(v.ScopeAndName(), i)] = x
			}
		}
	}
	return all
}

// undisturbed returns the variables after some steps of the stateful model on ranks that have so many rows.
func undisturbed(t *testing.T, steps []int, rows ...int) *mlcontext.Context {
	contexts := make([]*mlcontext.Context, len(rows))
	testutil.Cluster(t, len(rows), func(ctx context.Context, r testutil.Rank) error {
		cfg := config(r.Group.Rank(), stateful)
		contexts[r.Group.Rank()] = cfg.Context
		trainer := must(dataparallel.New(r.Session, cfg))
		for _, step := range steps {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), rows...)))
		}
		return nil
	})
	return contexts[0]
}

func withSpec(spec string) yields {
	return func() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
		inputs, labels := samples(0, 0, 2)
		return spec, inputs, labels, nil
	}
}

// failsItsFirstUpdate is the stateful model with a hook that panics when the update is first compiled. That is its second
// build, and comes after the ranks have agreed on the step.
func failsItsFirstUpdate() train.ModelFn {
	builds := 0
	return func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		train.AddPerStepUpdateGraphFn(ctx.In("hook"), inputs[0].Graph(), func(*mlcontext.Context, *graph.Graph) {
			if builds++; builds == 2 {
				panic(errors.New("out of memory"))
			}
		})
		return stateful(ctx, spec, inputs)
	}
}
