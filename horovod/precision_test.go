package horovod_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestHalfGradientsAreSummedInFloat32(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		w := horovod.Parameter{Name: "w", Value: tensor.New[tensor.BFloat16](1), Grad: tensor.New[tensor.BFloat16](1)}
		m := plainModel(r, horovod.OptimizerConfig{Passes: 512}, w)
		for range 512 {
			m.pass(ctx, 1)
		}
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, []float64{-512}, widened(w.Value))
	})
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		large := horovod.Parameter{Name: "large", Value: floats(0), Grad: tensor.New[tensor.Float16](1)}
		fine := horovod.Parameter{Name: "fine", Value: floats(0), Grad: tensor.New[tensor.BFloat16](1)}
		m := plainModel(r, horovod.OptimizerConfig{}, large, fine)
		m.backward(ctx, 60000, []float64{256, 1}[r.Rank()])
		m.Step(ctx)
		m.weights(ctx, t, -120000, -257)
		assert.Equal(t, []float64{256}, widened(fine.Grad), "the combined gradient, rounded")
	})
}

func TestAnOverflowNamesItsRankAndItsCause(t *testing.T) {
	compress := horovod.Compress(tensor.F16)
	for want, c := range map[string]struct {
		options []horovod.Option
		grads   [2]float64
	}{
		"rank 1: compression overflowed: the gradient reaches 100000, which is not finite as float16": {[]horovod.Option{compress}, [2]float64{1, -100000}},
		"rank 0: compression overflowed: the gradient reaches 65520,":                                 {[]horovod.Option{compress}, [2]float64{65520, 65519}},
		"rank 1: compression overflowed: the gradient reaches 80000,":                                 {[]horovod.Option{compress, horovod.Prescale(4)}, [2]float64{1, 20000}},
		"gradients were combined under compression to float16":                                        {[]horovod.Option{compress}, [2]float64{40000, 40000}},
		"rank 1: Prescale overflowed":                                                                 {[]horovod.Option{horovod.Prescale(1e30)}, [2]float64{1, 1e30}},
		"":                                                                                            {[]horovod.Option{compress, horovod.Prescale(0.25)}, [2]float64{100000, 100000}},
	} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			m := plainModel(r, horovod.OptimizerConfig{Options: c.options}, one("w"))
			m.pass(ctx, c.grads[r.Rank()])
			if err := m.Wait(ctx); want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, want)
				assert.ErrorIs(t, err, horovod.ErrNotFinite)
			}
		})
	}
}

func TestAGradientWhoseSquareIsOutOfRangeHasANorm(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		w := horovod.Parameter{Name: "w", Value: tensor.New[float64](4), Grad: tensor.New[float64](4)}
		m := plainModel(r, horovod.OptimizerConfig{ClipNorm: 2}, w)
		m.pass(ctx, 0x1p600)
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, []float64{0x1p601}, widened(m.GradNorm()))
		assert.Equal(t, []float64{-1, -1, -1, -1}, widened(w.Value))
		m.pass(ctx, 0x1p-600)
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, []float64{0x1p-599}, widened(m.GradNorm()))
	})
}

// scaledPass pushes a backward pass whose gradient is value before the loss scale, and a step.
func (m model) scaledPass(ctx context.Context, value float64) {
	scale, grad := m.LossScale(), m.params[0].Grad
	m.e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error {
		setValues(grad, []float64{value * scale.Value()})
		return nil
	}}, vars.Read(scale), vars.Overwrite(grad))
	m.Step(ctx)
}

func TestLossScalingNeedsNoWaitAndIsUndoneBeforeClipping(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		w := horovod.Parameter{Name: "w", Value: floats(0), Grad: tensor.New[tensor.Float16](1)}
		m := plainModel(r, horovod.OptimizerConfig{ReduceOp: collective.Average, ClipNorm: 4, LossScaling: &horovod.LossScaleConfig{GrowEvery: 3}}, w)
		norms := tensor.New[float64](8)
		for i := range norms.Len() {
			m.scaledPass(ctx, float64(1+2*r.Rank())) // 3 fits in float16 at a scale of 2¹⁴, and not at 2¹⁵
			linalg.Copy(ctx, r.e, norms.Slice(i, i+1), m.GradNorm().Reshape(1))
		}
		assert.NoError(t, r.e.WaitAll(ctx), "an overflow is no failure")
		inf := math.Inf(1)
		assert.Equal(t, []float64{inf, inf, 2, 2, 2, inf, 2, 2}, widened(norms))
		r.want(ctx, t, w.Value, -10)
		assert.True(t, m.Outcome().Applied())

		m.scaledPass(ctx, 0x1p-30) // without a scale, this would be 0 in float16
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, []float64{0x1p-30}, widened(m.GradNorm()))
	})
}

func TestLossScalingDoesNotHideAGradientThatIsNeverFinite(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{Initial: 4}}, one("w"))
		for _, scale := range []float64{2, 1} {
			m.scaledPass(ctx, []float64{1, math.NaN()}[r.Rank()])
			assert.NoError(t, m.Wait(ctx))
			assert.False(t, m.Outcome().Applied())
			assert.Equal(t, scale, m.LossScale().Value())
		}
		m.scaledPass(ctx, []float64{1, math.NaN()}[r.Rank()])
		assertBlames(t, m.Wait(ctx), 1, "not finite")
		r.want(ctx, t, m.params[0].Value, 0)
	})
}

func TestALossScaleServesOneOptimizer(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		local, cfg := plainSGD(), horovod.OptimizerConfig{LossScaling: new(horovod.LossScaleConfig)}
		earlier, later := modelWith(r, local, cfg, one("a")), modelWith(r, local, cfg, one("b"))
		earlier.scaledPass(ctx, 1)
		later.scaledPass(ctx, 1)
		assert.ErrorContains(t, earlier.Wait(ctx), "has taken over the loss scale")
		r.want(ctx, t, earlier.params[0].Value, 0)
		r.want(ctx, t, later.params[0].Value, -1)
	})
}
