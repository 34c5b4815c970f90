package horovod_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// model is an optimizer and its parameters.
type model struct {
	*horovod.Optimizer
	rank
	params []horovod.Parameter
}

// newModel is two weights of 10, under SGD with rate 1 and momentum a half.
func newModel(r rank, cfg horovod.OptimizerConfig) model {
	return modelWith(r, must(optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5})), cfg,
		horovod.Parameter{Name: "a", Value: floats(10), Grad: floats(0)}, horovod.Parameter{Name: "b", Value: floats(10), Grad: floats(0)})
}

func modelWith(r rank, local *optim.Optimizer, cfg horovod.OptimizerConfig, params ...horovod.Parameter) model {
	return model{must(horovod.NewOptimizer(r.Session, local, params, cfg)), r, params}
}

func plainSGD() *optim.Optimizer { return must(optim.NewSGD(optim.Config{LearningRate: 1})) }

func plainModel(r rank, cfg horovod.OptimizerConfig, params ...horovod.Parameter) model {
	return modelWith(r, plainSGD(), cfg, params...)
}

// one is a single weight of 0.
func one(name string) horovod.Parameter {
	return horovod.Parameter{Name: name, Value: floats(0), Grad: floats(0)}
}

// pass fills every Grad with value, and calls Step.
func (m model) pass(ctx context.Context, value float64) {
	for _, p := range m.params {
		if p.Grad != nil {
			linalg.Fill(ctx, m.e, p.Grad, value)
		}
	}
	m.Step(ctx)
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
		m := newModel(r, horovod.OptimizerConfig{})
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
		m := newModel(r, horovod.OptimizerConfig{})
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
		m := newModel(r, horovod.OptimizerConfig{ReduceOp: collective.Average, Passes: 3, ClipNorm: 5})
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
		m := newModel(r, horovod.OptimizerConfig{})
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

func TestFlushAppliesThePassesThatWait(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{Passes: 4}, one("w"))
		for epoch := range 2 {
			for range 7 {
				m.pass(ctx, 1)
			}
			r.want(ctx, t, m.params[0].Value, float32(-14*epoch-8))
			m.Flush(ctx)
			m.Flush(ctx)
			r.want(ctx, t, m.params[0].Value, float32(-14*epoch-14))
		}
		assert.EqualValues(t, 4, vars.Of(m.Outcome()).Version())
	})
}

func manyParameters(n int) (params []horovod.Parameter) {
	for i := range n {
		params = append(params, one(fmt.Sprint("w", i)))
	}
	return params
}

func TestACauseIsGivenOnceWithTheGradientsThatItHit(t *testing.T) {
	for want, c := range map[string]struct {
		cfg   horovod.Config
		onOne func(ctx context.Context, m model) // what rank 1 does in place of two good steps
	}{
		"rank 1: rank lost": {onOne: func(ctx context.Context, m model) { _ = m.Close(ctx) }},
		"group aborted":     {onOne: func(_ context.Context, m model) { time.Sleep(time.Second); m.g.Abort(errBoom) }},
		"stalled":           {horovod.Config{StallTimeout: time.Minute}, func(context.Context, model) { time.Sleep(time.Hour) }},
		"rank 1: context canceled": {onOne: func(ctx context.Context, m model) {
			cancelled, cancel := context.WithCancel(ctx)
			cancel()
			m.Step(cancelled)
			m.Step(cancelled)
			assert.Equal(t, 2, strings.Count(m.e.WaitAll(ctx).Error(), "context canceled"))
		}},
	} {
		cluster(t, 2, c.cfg, func(ctx context.Context, t *testing.T, r rank) {
			m := plainModel(r, horovod.OptimizerConfig{}, manyParameters(10)...)
			if r.Rank() == 1 {
				c.onOne(ctx, m)
				return
			}
			for _, wait := range []func(context.Context) error{m.Wait, r.e.WaitAll} {
				m.pass(ctx, 1)
				err := wait(ctx)
				assert.ErrorContains(t, err, want)
				assert.Regexp(t, `^[^\n\x00]*\(in 10 of 10 gradients\)$`, err)
			}
		})
	}
}

func TestManyCausesAreCountedAndAllReturned(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{}, manyParameters(10)...)
		for i, p := range m.params[:9] {
			r.e.Push(ctx, ops.Op{Name: fmt.Sprint("load ", i/2*2), Invalid: fmt.Errorf("fault %d", max(i, 1))}, vars.Write(p.Grad))
		}
		m.Step(ctx)
		lines := strings.Split(m.Wait(ctx).Error(), "\n")
		assert.Equal(t, `op "update": op "allreduce grad w0": rank 0: op "load 0": fault 1 (in 2 of 10 gradients)`, lines[0])
		assert.Equal(t, []string{"and 3 more causes"}, lines[5:])
		assert.NoError(t, r.e.WaitAll(ctx))
	})
}

func TestAnErrorThatFeedsBackDoesNotGrow(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{}, manyParameters(3)...)
		r.fail(ctx, m.params[0].Grad)
		var lengths []int
		for range 40 {
			m.Step(ctx)
			lengths = append(lengths, len(m.Wait(ctx).Error()))
			for _, p := range m.params {
				r.e.Push(ctx, ops.Op{Run: func(context.Context) error { return nil }}, vars.Read(m.GradNorm()), vars.Overwrite(p.Grad))
			}
		}
		assert.Len(t, slices.Compact(lengths[2:]), 1)
	})
}

func TestOpsThatReadTheOutcomeAreSkippedWithTheirStep(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{ClipNorm: 1}, one("a"), one("b"))
		var norms []float64
		for _, a := range []float64{1.5, math.Inf(1), 0} {
			m.backward(ctx, a, 2)
			m.Step(ctx)
			r.e.Push(ctx, ops.Op{Run: func(context.Context) error {
				assert.True(t, m.Outcome().Applied())
				norms = append(norms, tensor.Data[float64](m.GradNorm())[0])
				return nil
			}}, vars.Read(m.Outcome()))
		}
		assert.ErrorIs(t, r.e.WaitAll(ctx), horovod.ErrNotFinite)
		assert.Equal(t, []float64{5, 4}, norms)
	})
}

func TestClipNormWithRescaleIsWarnedOfOnce(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		rescaling := must(optim.NewSGD(optim.Config{LearningRate: 1, Rescale: 0.5}))
		before := modelWith(r, rescaling, horovod.OptimizerConfig{ClipNorm: 2}, one("before"))
		after := plainModel(r, horovod.OptimizerConfig{ClipNorm: 2, Options: []horovod.Option{horovod.Postscale(0.5)}}, one("after"))
		for range 2 {
			before.pass(ctx, 8)
			after.pass(ctx, 8)
		}
		r.want(ctx, t, before.params[0].Value, -2)
		r.want(ctx, t, after.params[0].Value, -4)
		assert.Equal(t, 1, r.logs.FilterMessageSnippet("ClipNorm comes before Rescale").Len())
	})
}

func TestLargeGradientsAreTakenWhole(t *testing.T) {
	const n = 640 * 640 // several ranges, and a part of one
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		w := horovod.Parameter{Name: "w", Value: tensor.New[float32](n), Grad: tensor.New[tensor.BFloat16](n)}
		m := plainModel(r, horovod.OptimizerConfig{Passes: 2, ClipNorm: 640}, w)
		m.pass(ctx, 1)
		m.pass(ctx, 1)
		assert.NoError(t, m.Wait(ctx))
		assert.InDelta(t, 4*640, widened(m.GradNorm())[0], 1e-9)
		assert.Equal(t, []float64{-1}, slices.Compact(widened(w.Value)))

		linalg.Fill(ctx, r.e, w.Grad.Slice(n-1, n), []float64{1, math.NaN()}[r.Rank()])
		m.Step(ctx)
		m.Flush(ctx)
		assertBlames(t, m.Wait(ctx), 1, "not finite")
	})
}
