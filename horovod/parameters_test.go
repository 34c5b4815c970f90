package horovod_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestParametersThatShareTensors(t *testing.T) {
	adam := func() *optim.Optimizer { return must(optim.NewAdam(optim.Config{LearningRate: 1})) }
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for _, passes := range []int{1, 2} {
			step := func(local *optim.Optimizer, params ...horovod.Parameter) {
				if r.Rank() == 1 {
					slices.Reverse(params)
				}
				r.BroadcastParameters(ctx, params, 0)
				m := modelWith(r, local, horovod.OptimizerConfig{Passes: passes}, params...)
				m.pass(ctx, 1)
				m.Flush(ctx)
				assert.NoError(t, m.Wait(ctx))
			}
			a, b := one("a"), one("b")
			step(plainSGD(), a, horovod.Parameter{Name: "b", Value: a.Value.Reshape(1, 1), Grad: a.Grad.Reshape(1, 1)})
			r.want(ctx, t, a.Value, -3)

			step(plainSGD(), a, horovod.Parameter{Name: "b", Value: a.Value, Grad: b.Grad})
			r.want(ctx, t, a.Value, -3-6)

			step(adam(), a, horovod.Parameter{Name: "b", Value: a.Value, Grad: b.Grad})
			r.want(ctx, t, a.Value, -9-1) // one step, of the size of the rate

			step(plainSGD(), a, horovod.Parameter{Name: "b", Value: b.Value, Grad: a.Grad})
			r.want(ctx, t, a.Value, -10-3)
			r.want(ctx, t, b.Value, -3)

			step(plainSGD(), horovod.Parameter{Name: "a", Value: b.Value}, b)
			r.want(ctx, t, b.Value, -6)
		}
	})
}

func TestAFailedStepLeavesNothingThatFailsALaterOne(t *testing.T) {
	type backward func(ctx context.Context, r rank, grad *tensor.Tensor, value float64)
	styles := map[string]backward{
		"Overwrite": func(ctx context.Context, r rank, grad *tensor.Tensor, value float64) {
			linalg.Fill(ctx, r.e, grad, value)
		},
		"Write": func(ctx context.Context, r rank, grad *tensor.Tensor, value float64) {
			linalg.Scale(ctx, r.e, grad, 0)
			linalg.Axpy(ctx, r.e, grad, 1, floats(float32(value)))
		},
		"outside the engine": func(ctx context.Context, r rank, grad *tensor.Tensor, value float64) {
			_ = r.e.WaitAll(ctx)
			tensor.Data[float32](grad)[0] = float32(value)
		},
	}
	for style, write := range styles {
		for _, passes := range []int{1, 2} {
			for _, inBucket := range []bool{false, true} {
				cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
					a, b, bucket := one("a"), one("b"), floats(0, 0)
					if inBucket {
						a.Grad, b.Grad = bucket.Slice(0, 1), bucket.Slice(1, 2)
					}
					m := plainModel(r, horovod.OptimizerConfig{Passes: passes}, [][]horovod.Parameter{{a, b}, {b, a}}[r.Rank()]...)
					step := func(spoil func()) error {
						for range passes {
							write(ctx, r, a.Grad, 1)
							write(ctx, r, b.Grad, 1)
							if r.Rank() == 1 {
								spoil()
							}
							m.Step(ctx)
						}
						return m.Wait(ctx)
					}
					assertBlames(t, step(func() { write(ctx, r, a.Grad, math.Inf(1)) }), 1, "not finite")
					if passes == 1 {
						assert.ErrorIs(t, r.e.Wait(ctx, a.Grad), horovod.ErrNotFinite, "a reader of the Grad gets no garbage")
					}
					assert.NoError(t, step(func() {}), style)
					assertBlames(t, step(func() { r.fail(ctx, b.Grad) }), 1, "boom")
					if style == "outside the engine" {
						assertBlames(t, step(func() {}), 1, "boom") // for all that the engine knows, b is what the failed op left
						r.e.Clear(ctx, b.Grad)
					}
					assert.NoError(t, step(func() {}), style)
					m.weights(ctx, t, -4*float32(passes), -4*float32(passes))
				})
			}
		}
	}
}

func TestSkipUnused(t *testing.T) {
	for _, passes := range []int{1, 2} {
		cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			a, b := one("a"), one("b")
			r.fail(ctx, b.Grad) // before NewOptimizer, so it does not count
			decaying := must(optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5}))
			m := modelWith(r, decaying, horovod.OptimizerConfig{SkipUnused: true, Passes: passes}, a, b)
			step := func(used ...*tensor.Tensor) {
				for _, grad := range used {
					linalg.Fill(ctx, r.e, grad, 1)
				}
				m.Step(ctx)
				m.Flush(ctx)
				assert.NoError(t, m.Wait(ctx))
			}
			step(a.Grad)
			m.weights(ctx, t, -3, 0)
			step()
			r.e.Clear(ctx, a.Grad) // writes no data
			r.e.Push(ctx, ops.Op{Run: func(context.Context) error { return nil }}, vars.Read(a.Grad))
			step()
			m.weights(ctx, t, -3, 0)
			assert.Equal(t, []int64{1}, tensor.Data[int64](must(decaying.State("a", a.Value))[0]))

			step([][]*tensor.Tensor{{a.Grad}, {b.Grad}, {b.Grad}}[r.Rank()]...)
			m.weights(ctx, t, -3-1.5-1, -2)
			assert.Zero(t, r.logs.Len())
		})
	}
}

func TestGradientsThatAPassLeavesOutAreWarnedOfOnce(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{}, one("a"), one("b"), horovod.Parameter{Name: "frozen", Value: floats(0)})
		m.Step(ctx) // none is written, as when a program fills them all itself
		m.pass(ctx, 1)
		assert.Zero(t, r.logs.Len())
		for range 2 {
			linalg.Fill(ctx, r.e, m.params[0].Grad, 1)
			m.Step(ctx)
		}
		m.weights(ctx, t, -3, -3)
		if warnings := r.logs.FilterMessageSnippet("SkipUnused").All(); assert.Len(t, warnings, 1) {
			assert.ElementsMatch(t, []string{"b"}, warnings[0].ContextMap()["unwritten"])
		}
	})
}

func TestNewOptimizerNamesWhatIsWrong(t *testing.T) {
	type params = []horovod.Parameter
	a, b, bucket, memory := one("a"), one("b"), floats(0, 0, 0), []float32{0}
	pair := func(name string, grad *tensor.Tensor) horovod.Parameter {
		return horovod.Parameter{Name: name, Value: tensor.New[float32](grad.Len()), Grad: grad}
	}
	cluster(t, 1, horovod.Config{}, func(_ context.Context, t *testing.T, r rank) {
		for want, c := range map[string]struct {
			params params
			cfg    horovod.OptimizerConfig
		}{
			"cannot be combined by max":       {cfg: horovod.OptimizerConfig{ReduceOp: collective.Max}},
			"Adasum cannot be compressed":     {params{a}, horovod.OptimizerConfig{ReduceOp: horovod.Adasum, Options: []horovod.Option{horovod.Compress(tensor.F16)}}},
			"Passes is -1":                    {cfg: horovod.OptimizerConfig{Passes: -1}},
			"the loss scale is 0.5":           {cfg: horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{Initial: 0.5}}},
			`"w" is float32[1], and needs`:    {params: params{{Name: "w", Value: floats(1), Grad: floats(1, 2)}}},
			"not float64[1]":                  {params: params{{Name: "w", Value: floats(1), Grad: tensor.New[float64](1)}}},
			"a separate gradient":             {params: params{{Name: "w", Value: a.Value, Grad: a.Value}}},
			"want floats":                     {params: params{{Name: "w", Value: tensor.New[int8](1), Grad: tensor.New[int8](1)}}},
			`"a" needs a name of its own`:     {params: params{a, one("a")}},
			`"w" has no Value`:                {params: params{{Name: "w"}}},
			"a Grad overlaps a Value":         {params: params{a, pair("b", a.Value)}},
			"their Grads overlap":             {params: params{pair("a", bucket.Slice(0, 2)), pair("b", bucket.Slice(1, 3))}},
			"share memory and not a variable": {params: params{pair("a", tensor.Wrap(memory)), pair("b", tensor.Wrap(memory))}},
			"different settings":              {params: params{b, {Name: "bias", Value: b.Value, Grad: b.Grad}}},
			`"a" and "b" share a variable`: {
				params{pair("a", bucket.Slice(0, 1)), pair("b", bucket.Slice(1, 2))}, horovod.OptimizerConfig{SkipUnused: true},
			},
		} {
			local := must(optim.NewSGD(optim.Config{LearningRate: 1, WeightDecay: 1, ForKey: func(key string) optim.KeyConfig {
				return optim.KeyConfig{NoDecay: key == "bias"}
			}}))
			_, err := horovod.NewOptimizer(r.Session, local, c.params, c.cfg)
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestTwoOptimizersOnOneBucketBothSeeAFailedPass(t *testing.T) {
	for _, passes := range []int{1, 2} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			a, b, bucket := one("a"), one("b"), floats(0, 0)
			a.Grad, b.Grad = bucket.Slice(0, 1), bucket.Slice(1, 2)
			cfg := horovod.OptimizerConfig{Passes: passes}
			models := []model{plainModel(r, cfg, a), plainModel(r, cfg, b)}
			stepBoth := func() (errs []error) {
				for _, m := range models {
					m.Step(ctx)
					m.Flush(ctx)
					errs = append(errs, m.Wait(ctx))
				}
				return errs
			}
			linalg.Fill(ctx, r.e, bucket, 777)
			r.fail(ctx, b.Grad)
			for _, err := range stepBoth() {
				assert.ErrorContains(t, err, "boom")
			}

			linalg.Fill(ctx, r.e, a.Grad, 1)
			linalg.Fill(ctx, r.e, b.Grad, 1)
			assert.Equal(t, []error{nil, nil}, stepBoth())
			r.want(ctx, t, a.Value, -2)
			r.want(ctx, t, b.Value, -2)
		})
	}
}
