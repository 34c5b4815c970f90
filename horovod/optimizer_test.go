package horovod_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// model is two weights of 10, under SGD with rate 1 and momentum a half.
type model struct {
	*horovod.Optimizer
	rank
	params []horovod.Parameter
}

func newModel(t *testing.T, r rank, cfg horovod.OptimizerConfig) model {
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5})
	require.NoError(t, err)
	params := []horovod.Parameter{{Name: "a", Value: floats(10), Grad: floats(0)}, {Name: "b", Value: floats(10), Grad: floats(0)}}
	o, err := horovod.NewOptimizer(r.Session, sgd, params, cfg)
	require.NoError(t, err)
	return model{o, r, params}
}

func (m model) backward(ctx context.Context, a, b float64) {
	linalg.Fill(ctx, m.e, m.params[0].Grad, a)
	linalg.Fill(ctx, m.e, m.params[1].Grad, b)
}

func (m model) weights(ctx context.Context, t *testing.T, a, b float32) {
	t.Helper()
	m.want(ctx, t, m.params[0].Value, a)
	m.want(ctx, t, m.params[1].Value, b)
}

func TestAStepIsAllOrNothing(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := newModel(t, r, horovod.OptimizerConfig{})
		m.backward(ctx, float64(r.Rank()), 1)
		m.Step(ctx)
		assert.NoError(t, m.Wait(ctx))

		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		for _, want := range []string{
			`rank 1: op "load": boom`, "rank 1: the gradient is not finite", "rank 1: context canceled", `op "check b": the gradient is not finite`,
		} {
			stepCtx := ctx
			switch m.backward(ctx, 1, 1); {
			case strings.Contains(want, "check"):
				m.backward(ctx, 1, 3e38) // only the sum overflows
			case r.Rank() != 1:
			case strings.Contains(want, "boom"):
				r.fail(ctx, m.params[1].Grad)
			case strings.Contains(want, "finite"):
				m.backward(ctx, 1, math.NaN())
			default:
				stepCtx = cancelled
			}
			m.Step(stepCtx)
			err := m.Wait(ctx)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, strings.Contains(want, "finite"), errors.Is(err, horovod.ErrNotFinite))
			m.weights(ctx, t, 7, 7)
		}
		assert.NoError(t, r.e.WaitAll(ctx), "Wait has returned every failure")

		m.backward(ctx, 0, 0)
		m.Step(ctx)
		m.weights(ctx, t, 5.5, 5.5) // the momentum is still that of the first step
	})
}

func TestCancellingAfterTheGradientsHaveGoneStopsNoRank(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := newModel(t, r, horovod.OptimizerConfig{})
		time.Sleep(time.Duration(r.Rank()) * time.Minute)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		m.backward(short, 1, 2)
		m.Step(short)
		m.weights(ctx, t, 8, 6)
	})
}

func TestAccumulationAndClipping(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := newModel(t, r, horovod.OptimizerConfig{ReduceOp: collective.Average, Passes: 3, ClipNorm: 5})
		for pass := range 3 {
			if m.backward(ctx, 1, 1); pass == 0 && r.Rank() == 1 {
				r.fail(ctx, m.params[0].Grad)
			}
			m.Step(ctx)
		}
		assertBlames(t, m.Wait(ctx), 1, "boom")

		for range 3 {
			m.weights(ctx, t, 10, 10)
			m.backward(ctx, float64(1+2*r.Rank()), 8.0/3)
			m.Step(ctx)
		}
		assert.NoError(t, m.Wait(ctx)) // the average is (6, 8), of norm 10
		assert.InDelta(t, 7, tensor.Data[float32](m.params[0].Value)[0], 1e-5)
		assert.InDelta(t, 6, tensor.Data[float32](m.params[1].Value)[0], 1e-5)
	})
}

func TestGradientsTravelWhileTheBackwardPassGoesOn(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := newModel(t, r, horovod.OptimizerConfig{})
		m.backward(ctx, 1, 1)
		release := make(chan struct{})
		r.e.Push(ctx, ops.Op{Run: func(context.Context) error { <-release; return nil }}, vars.Write(m.params[0].Grad))
		m.Step(ctx)
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, m.params[1].Grad.Version(), "filled and reduced")
		close(release)
		m.weights(ctx, t, 8, 8)
	})
}

func TestNewOptimizerNamesWhatIsWrong(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(_ context.Context, t *testing.T, r rank) {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
		require.NoError(t, err)
		_, err = horovod.NewOptimizer(r.Session, sgd, []horovod.Parameter{{Name: "w", Value: floats(1), Grad: floats(1, 2)}}, horovod.OptimizerConfig{})
		assert.ErrorContains(t, err, `parameter "w"`)
		_, err = horovod.NewOptimizer(r.Session, sgd, nil, horovod.OptimizerConfig{ReduceOp: collective.Max})
		assert.ErrorContains(t, err, "cannot be combined by max")
	})
}
