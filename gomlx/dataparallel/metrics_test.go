package dataparallel_test

import (
	"context"
	"errors"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/testutil"
)

// rowCounter is a user's metric with a variable of its own.
type rowCounter struct {
	metrics.Interface
	refused int // a size of batch on which it panics
}

func newRowCounter() *rowCounter {
	return &rowCounter{Interface: metrics.NewBaseMetric("rows", "", "", nil, nil)}
}

func (c *rowCounter) UpdateGraph(ctx *mlcontext.Context, labels, _ []*graph.Node) *graph.Node {
	g, rows := labels[0].Graph(), labels[0].Shape().Dimensions[0]
	if rows == c.refused {
		panic(errors.New("the metric has a bug"))
	}
	total := ctx.In(c.ScopeName()).VariableWithValue("rows", int32(0)).SetTrainable(false)
	total.SetValueGraph(graph.Add(total.ValueGraph(g), graph.Scalar(g, dtypes.Int32, rows)))
	return total.ValueGraph(g)
}

// someMetrics has GoMLX's own, and some for which a mean of the ranks' results would be wrong.
func someMetrics() []metrics.Interface {
	ratio := func(_ *mlcontext.Context, labels, predictions []*graph.Node) *graph.Node {
		return graph.Div(graph.ReduceAllSum(graph.Mul(labels[0], predictions[0])), graph.ReduceAllSum(labels[0]))
	}
	greatest := func(ctx *mlcontext.Context, _, predictions []*graph.Node) *graph.Node {
		return graph.MulScalar(graph.ReduceAllMax(predictions[0]), mlcontext.MustGetParam[float64](ctx, "factor"))
	}
	loss := func(ctx *mlcontext.Context, labels, _ []*graph.Node) *graph.Node {
		return train.GetLosses(ctx, labels[0].Graph())
	}
	return []metrics.Interface{
		metrics.NewMeanBinaryLogitsAccuracy("accuracy", ""),
		metrics.NewMeanMetric("loss", "", "", loss, nil),
		newRowCounter(),
		metrics.NewMovingAverageBinaryLogitsAccuracy("moving accuracy", "", 0.5),
		metrics.NewBaseMetric("ratio", "", "", ratio, nil),
		metrics.NewBaseMetric("greatest", "", "", greatest, nil),
	}
}

func withMetrics(rank int) dataparallel.Config {
	cfg := config(rank, rowWise)
	cfg.Context.SetParam("factor", 2.0)
	cfg.TrainMetrics, cfg.EvalMetrics = someMetrics(), someMetrics()
	return cfg
}

// lastValues returns as many of the values as there are someMetrics. GoMLX's trainer puts its losses before them.
func lastValues(values []*tensors.Tensor) (last []float64) {
	for _, v := range values[len(values)-len(someMetrics()):] {
		last = append(last, shapes.ConvertTo[float64](v.Value()))
	}
	return last
}

func TestTrainingMetricsMatchOneProcess(t *testing.T) {
	reference := oracle(withMetrics(0))
	var want [][]float64
	for step := range unevenShares {
		inputs, labels := samples(step, 0, 8)
		want = append(want, lastValues(must(reference.TrainStep(nil, inputs, labels))))
	}
	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		trainer := must(dataparallel.New(r.Session, withMetrics(r.Group.Rank())))
		assert.Nil(t, trainer.Metrics())
		for step, rows := range unevenShares {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), rows...)))
			assert.InDeltaSlice(t, want[step], lastValues(trainer.Metrics()), 1e-5)
		}

		trainer.ResetMetrics()
		assert.Nil(t, trainer.Metrics())
		loss := must(trainer.Step(ctx, share(0, r.Group.Rank(), unevenShares[0]...)))
		got := lastValues(trainer.Metrics())
		assert.InDeltaSlice(t, []float64{got[3], loss, 8}, got[:3], 1e-5, "after one batch, a mean and a moving average are alike")
		return nil
	})
}

func TestEvalMatchesOneProcess(t *testing.T) {
	plain := withMetrics(0)
	reference := oracle(plain)
	inputs, labels := samples(0, 0, 8)
	must(reference.TrainStep(nil, inputs, labels))
	want := must(reference.Eval(batches(0, 7, 6, 5)))

	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		rank := r.Group.Rank()
		cfg := withMetrics(rank)
		trainer := must(dataparallel.New(r.Session, cfg))
		must(trainer.Step(ctx, share(0, rank, unevenShares[0]...)))
		variables, trainMetrics := bits(cfg.Context), lastValues(trainer.Metrics())

		dataset := batches(0, 4, 4)
		if rank == 2 {
			dataset = failing(errors.New("the disk is gone"))
		}
		_, _, err := trainer.Eval(ctx, dataset)
		assert.ErrorContains(t, err, `rank 2: dataset "test": the disk is gone`)
		_, _, err = trainer.Eval(ctx, batches(0))
		assert.ErrorContains(t, err, "no rank has a sample")

		for range 2 {
			// Rank 0 has no batch at all, and rank 1 ends early. Together they have the oracle's three batches.
			dataset = [3]yields{batches(0), batches(0, 2, 0), batches(2, 5, 6, 0, 5)}[rank]
			loss, values, err := trainer.Eval(ctx, dataset)
			assert.NoError(t, err)
			assert.InDelta(t, want[0].Value(), loss, 1e-5)
			assert.InDeltaSlice(t, lastValues(want), lastValues(values), 1e-5)
		}
		assert.Equal(t, variables, bits(cfg.Context))
		assert.Equal(t, trainMetrics, lastValues(trainer.Metrics()))
		return nil
	})
}

func TestEvalBeforeAnyStepUsesTheWeightsOfRankZero(t *testing.T) {
	want := must(oracle(config(0, stateful)).Eval(batches(0, 8)))
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		trainer := must(dataparallel.New(r.Session, config(r.Group.Rank(), stateful)))
		loss, _, err := trainer.Eval(ctx, batches(0, 8*r.Group.Rank()))
		assert.InDelta(t, want[0].Value(), loss, 1e-5)
		must(trainer.Step(ctx, share(0, r.Group.Rank(), 4, 4)))
		return err
	})
}
