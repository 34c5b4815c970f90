package dataparallel_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/testutil"
)

// unevenShares has the rows of three ranks at each step. Rank 0 has none even when it must create the variables.
var unevenShares = [][]int{{0, 5, 3}, {3, 0, 5}, {8, 0, 0}, {3, 3, 2}}

func TestUnevenSharesMatchOneProcessOnTheWholeBatch(t *testing.T) {
	// Adam would hide a wrong scale of the gradients.
	for name, optimizer := range map[string]func() optimizers.Interface{"sgd": optimizers.StochasticGradientDescent().Done, "adam": optimizers.Adam().Done} {
		t.Run(name, func(t *testing.T) {
			plain := config(0, rowWise)
			plain.Optimizer = optimizer()
			reference := oracle(plain)
			var want []float32
			for step := range unevenShares {
				inputs, labels := samples(step, 0, 8)
				want = append(want, tensors.ToScalar[float32](must(reference.TrainStep(nil, inputs, labels))[0]))
			}

			var got [3]*mlcontext.Context
			testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
				cfg := config(r.Group.Rank(), rowWise)
				cfg.Optimizer, got[r.Group.Rank()] = optimizer(), cfg.Context
				trainer := must(dataparallel.New(r.Session, cfg))
				for step, rows := range unevenShares {
					assert.InDelta(t, want[step], must(trainer.Step(ctx, share(step, r.Group.Rank(), rows...))), 1e-5)
				}
				return nil
			})
			require.InDeltaMapValues(t, floats(plain.Context, got[0]), floats(got[0], plain.Context), 1e-5)
			require.Equal(t, floats(got[0], got[0]), floats(got[1], got[0]))
			require.Equal(t, floats(got[0], got[0]), floats(got[2], got[0]))
			for _, name := range []string{"/optimizers/learning_rate", "/global_step"} {
				require.Equal(t, must(lookUp(bits(plain.Context), name)), bits(got[2])[name], name)
			}
		})
	}
}

func lookUp(all map[string]string, name string) (string, error) {
	if value, ok := all[name]; ok {
		return value, nil
	}
	return "", errors.New("there is no variable " + name)
}

func TestOneRankDrawsTheRandomNumbersOfGoMLX(t *testing.T) {
	plain := config(0, stateful)
	reference := oracle(plain)
	for step := range 3 {
		inputs, labels := samples(step, 0, 8)
		must(reference.TrainStep(nil, inputs, labels))
	}
	got := undisturbed(t, []int{0, 1, 2}, 8)
	require.Equal(t, must(lookUp(bits(plain.Context), "/#rngState")), bits(got)["/#rngState"])
	require.InDeltaMapValues(t, floats(plain.Context, got), floats(got, plain.Context), 1e-5)
}

func TestBatchNormStatisticsAreAveragedAndNoVariableDrifts(t *testing.T) {
	// The layer normalizes the inputs themselves, and in its first steps its moving averages are plain ones.
	var mean, variance [features]float64
	for step, rows := range unevenShares {
		for rank, n := range rows {
			_, inputs, _, _ := share(step, rank, rows...)()
			for f := 0; f < features && n > 0; f++ {
				var sum, squares float64
				for _, row := range inputs[0].Value().([][]float32) {
					sum += float64(row[f])
					squares += float64(row[f] * row[f])
				}
				mean[f] += sum / float64(8*len(unevenShares))
				variance[f] += (squares - sum*sum/float64(n)) / float64(8*len(unevenShares))
			}
		}
	}

	var got [3][]map[string]string
	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		cfg := config(r.Group.Rank(), stateful)
		trainer := must(dataparallel.New(r.Session, cfg))
		for step, rows := range unevenShares {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), rows...)))
			got[r.Group.Rank()] = append(got[r.Group.Rank()], bits(cfg.Context))
		}
		layer := cfg.Context.In("batch_normalization")
		assert.InDeltaSlice(t, mean[:], layer.GetVariable("mean").MustValue().Value(), 1e-5)
		assert.InDeltaSlice(t, variance[:], layer.GetVariable("variance").MustValue().Value(), 1e-5)
		assert.Equal(t, []float32{4, 4, 4, 4}, layer.GetVariable("avg_weight").MustValue().Value())
		return nil
	})
	require.Equal(t, got[0], got[1])
	require.Equal(t, got[0], got[2])
}

func TestWhatAForwardPassChanges(t *testing.T) {
	model := func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		g, rows := inputs[0].Graph(), inputs[0].Shape().Dimensions[0]
		for _, dtype := range []dtypes.DType{dtypes.Float16, dtypes.BFloat16, dtypes.Float64, dtypes.Int32} {
			ctx.VariableWithValueGraph(dtype.String(), graph.Scalar(g, dtype, rows)).SetTrainable(false)
		}
		return rowWise(ctx, spec, inputs)
	}
	for localStatistics, want := range map[bool][][]float64{
		false: {{2.5, 2.5, 2.5, 1}, {2.5, 2.5, 2.5, 1}, {2.5, 2.5, 2.5, 1}},
		true:  {{0, 0, 0, 0}, {1, 1, 1, 1}, {3, 3, 3, 3}},
	} {
		testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
			cfg := config(r.Group.Rank(), model)
			cfg.LocalStatistics = localStatistics
			must(must(dataparallel.New(r.Session, cfg)).Step(ctx, share(0, r.Group.Rank(), 0, 1, 3)))
			var got []float64
			for _, name := range []string{"Float16", "BFloat16", "Float64", "Int32"} {
				wide := graph.MustExecOnce(cfg.Backend, func(x *graph.Node) *graph.Node { return graph.ConvertDType(x, dtypes.Float64) },
					cfg.Context.GetVariable(name).MustValue())
				got = append(got, tensors.ToScalar[float64](wide))
			}
			assert.Equal(t, want[r.Group.Rank()], got)
			return nil
		})
	}
}

func TestRanksAndStepsDrawDifferentRandomNumbers(t *testing.T) {
	model := func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		return append(rowWise(ctx, spec, inputs), ctx.RandomUniform(inputs[0].Graph(), shapes.Make(dtypes.Float64, 1)))
	}
	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		cfg, drawn := config(0, model), &collector{Interface: metrics.NewMedianMetric("drawn", "", "", lastPrediction, nil)}
		cfg.TrainMetrics, cfg.EvalMetrics = []metrics.Interface{drawn}, []metrics.Interface{drawn}
		trainer := must(dataparallel.New(r.Session, cfg))
		for step := range 3 {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), 1, 1, 1)))
		}
		_, _, err := trainer.Eval(ctx, batches(0, 1, 1))
		assert.Len(t, drawn.seen, 3*3+3*2)
		return err
	})
}

func lastPrediction(_ *mlcontext.Context, _, predictions []*graph.Node) *graph.Node {
	return predictions[len(predictions)-1]
}

// collector is a metric in Go that keeps the different values of its graph.
type collector struct {
	metrics.Interface
	seen map[float64]bool
}

func (c *collector) UpdateGo(values *tensors.Tensor) {
	if c.seen == nil {
		c.seen = map[float64]bool{}
	}
	for _, x := range tensors.MustCopyFlatData[float64](values) {
		c.seen[x] = true
	}
}

func (c *collector) ReadGo() *tensors.Tensor { return tensors.FromScalar(int64(len(c.seen))) }

func TestBatchWeightCountsWhatAMaskLeaves(t *testing.T) {
	// The loss is a mean over the rows whose label is 1.
	masked := func(rank int) dataparallel.Config {
		cfg := config(rank, rowWise)
		cfg.Optimizer = optimizers.StochasticGradientDescent().Done()
		cfg.Loss = func(labels, predictions []*graph.Node) *graph.Node {
			return graph.Div(graph.ReduceAllSum(graph.Mul(labels[0], graph.Square(predictions[0]))), graph.ReduceAllSum(labels[0]))
		}
		cfg.BatchWeight = func(_, labels []*tensors.Tensor) (ones float64) {
			for _, label := range tensors.MustCopyFlatData[float32](labels[0]) {
				ones += float64(label)
			}
			return ones
		}
		return cfg
	}
	plain := masked(0)
	reference := oracle(plain)
	for step := range 4 {
		inputs, labels := samples(step, 0, 12)
		must(reference.TrainStep(nil, inputs, labels))
	}
	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		cfg := masked(r.Group.Rank())
		trainer := must(dataparallel.New(r.Session, cfg))
		for step := range 4 {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), 1, 1, 10))) // A lone row is masked now and then.
		}
		if r.Group.Rank() == 0 {
			assert.InDeltaMapValues(t, floats(plain.Context, cfg.Context), floats(cfg.Context, plain.Context), 1e-5)
		}
		return nil
	})
}

func TestAFailedStepLeavesNothingBehind(t *testing.T) {
	with := func(change func(inputs, labels []*tensors.Tensor) (spec any)) yields {
		return func() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
			inputs, labels := samples(9, 0, 3)
			return change(inputs, labels), inputs, labels, nil
		}
	}
	faults := map[string]yields{
		"the disk is gone":      failing(errors.New("the disk is gone")),
		"the dataset has ended": failing(io.EOF),
		"no inputs":             failing(nil),
		"the loader has a bug":  with(func(_, _ []*tensors.Tensor) any { panic("the loader has a bug") }),
		"a nil tensor":          with(func(_, labels []*tensors.Tensor) any { labels[0] = nil; return nil }),
		"unhashable":            with(func(_, _ []*tensors.Tensor) any { return []int{} }),
		"BatchWeight is NaN":    share(9, 0, 7),
		"different shape": with(func(inputs, _ []*tensors.Tensor) any {
			inputs[0] = tensors.FromScalarAndDimensions(float32(1), 3, features+1)
			return nil
		}),
		`the state lacks the variable "/extra"`: with(func(_, _ []*tensors.Tensor) any { return "more variables" }),
		"differ only in their rows":             with(func(_, _ []*tensors.Tensor) any { return "more predictions" }),
		"with the first input's 3 rows":         with(func(_, _ []*tensors.Tensor) any { return "a scalar prediction" }),
		"the metric has a bug":                  share(9, 0, 6),
		"out of time":                           share(9, 0, 3),
	}
	model := func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		predictions := stateful(ctx, spec, inputs)
		switch spec {
		case "more variables":
			ctx.VariableWithShape("extra", shapes.Make(dtypes.Float32, 2, 2))
		case "more predictions":
			return append(predictions, inputs[0])
		case "a scalar prediction":
			return append(predictions, graph.ReduceAllSum(inputs[0]))
		}
		return predictions
	}
	expired, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("out of time"))

	want := bits(undisturbed(t, []int{0, 1}, 5, 3))
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		rank := r.Group.Rank()
		cfg := config(rank, model)
		cfg.BatchWeight = func(inputs, _ []*tensors.Tensor) float64 {
			if rows := inputs[0].Shape().Dimensions[0]; rows != 7 {
				return float64(rows)
			}
			return math.NaN()
		}
		counter := newRowCounter()
		if rank == 1 {
			counter.refused = 5 + 6
		}
		cfg.TrainMetrics = []metrics.Interface{counter}
		trainer := must(must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1))).Trainer(ctx, r.Session))
		must(trainer.Step(ctx, share(0, rank, 5, 3)))

		before := bits(cfg.Context)
		for _, text := range slices.Sorted(maps.Keys(faults)) {
			stepCtx, dataset := ctx, share(9, 0, 5)
			if rank == 1 {
				dataset = faults[text]
				if text == "out of time" {
					stepCtx = expired
				}
			}
			_, failure := trainer.Step(stepCtx, dataset)
			blamed, ok := errors.AsType[*collective.RankError](failure)
			assert.True(t, ok && blamed.Rank == 1, "%s: %v", text, failure)
			assert.ErrorContains(t, failure, text)
			assert.Equal(t, text == "the dataset has ended", errors.Is(failure, dataparallel.ErrEndOfData))
			assert.Equal(t, before, bits(cfg.Context), text)
		}
		_, failure := trainer.Step(ctx, share(9, rank, 0, 0))
		assert.ErrorContains(t, failure, "no rank has a sample")

		must(trainer.Step(ctx, share(1, rank, 5, 3)))
		assert.Equal(t, want, bits(cfg.Context))
		assert.EqualValues(t, 16, trainer.Metrics()[0].Value())
		return nil
	})
}

// borrowed is a dataset that keeps its tensors.
type borrowed struct{ yields }

func (borrowed) IsOwnershipTransferred() bool { return false }

func TestADatasetMayKeepItsTensors(t *testing.T) {
	testutil.Cluster(t, 1, func(ctx context.Context, r testutil.Rank) error {
		inputs, labels := samples(0, 0, 2)
		same := yields(func() (any, []*tensors.Tensor, []*tensors.Tensor, error) { return nil, inputs, labels, nil })
		trainer := must(dataparallel.New(r.Session, config(0, rowWise)))
		must(trainer.Step(ctx, borrowed{same}))
		assert.True(t, inputs[0].Ok())
		must(trainer.Step(ctx, same))
		assert.False(t, inputs[0].Ok())
		return nil
	})
}

func TestBadConfigs(t *testing.T) {
	testutil.Cluster(t, 1, func(_ context.Context, r testutil.Rank) error {
		for text, spoil := range map[string]func(*dataparallel.Config){
			"needs a back end":                func(cfg *dataparallel.Config) { cfg.Backend = nil },
			"has no UpdateGraphWithGradients": func(cfg *dataparallel.Config) { cfg.Optimizer = nil },
			"a metric is nil":                 func(cfg *dataparallel.Config) { cfg.EvalMetrics = []metrics.Interface{nil} },
			"cannot have LocalStatistics":     func(cfg *dataparallel.Config) { cfg.LocalStatistics = true },
			`"/wave" is of Complex128`:        func(cfg *dataparallel.Config) { cfg.Context.VariableWithValue("wave", 1i) },
			"there is no loss": func(cfg *dataparallel.Config) {
				cfg.Loss, cfg.Model = nil, func(_ *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node { return inputs }
			},
		} {
			cfg := config(0, rowWise)
			spoil(&cfg)
			_, err := dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1))
			assert.ErrorContains(t, err, text)
		}
		_, err := dataparallel.NewReplica(r.Engine, config(0, rowWise))
		assert.ErrorContains(t, err, "needs an engine and a sample")
		_, err = dataparallel.NewReplica(r.Engine, config(0, rowWise), batches(0))
		assert.ErrorIs(t, err, dataparallel.ErrEndOfData)
		_, err = dataparallel.New(nil, config(0, rowWise))
		assert.ErrorContains(t, err, "needs a session")
		return nil
	})
}
