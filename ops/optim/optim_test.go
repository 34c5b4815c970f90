package optim_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/seeded"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) {
	seeded.Fix()
	goleak.VerifyTestMain(m)
}

func start(t *testing.T) (context.Context, *engine.Engine) {
	e, err := engine.New(engine.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	return t.Context(), e
}

func follow[T float32 | float64](t *testing.T, o *optim.Optimizer, tolerance float64, want []float64) {
	ctx, e := start(t)
	w := tensor.Wrap([]T{1})
	for i, g := range []T{1, 0.5, -2} {
		o.Step(ctx, e, w.String(), w, tensor.Wrap([]T{g}))
		require.NoError(t, e.Wait(ctx, w))
		require.InDelta(t, want[i], tensor.Data[T](w)[0], tolerance)
	}
}

func TestFormulas(t *testing.T) {
	for name, c := range map[string]struct {
		new  func(optim.Config) (*optim.Optimizer, error)
		cfg  optim.Config
		want []float64
	}{
		"SGD":       {optim.NewSGD, optim.Config{LearningRate: 0.1, Momentum: 0.9}, []float64{0.9, 0.76, 0.834}},
		"plain SGD": {optim.NewSGD, optim.Config{LearningRate: 0.1}, []float64{0.9, 0.85, 1.05}},
		"SGD, adjusted": {
			optim.NewSGD, optim.Config{LearningRate: 0.1, Momentum: 0.9, Rescale: 0.5, Clip: 0.4, WeightDecay: 0.01},
			[]float64{0.959, 0.896141, 0.878671759},
		},
		"SGD, scheduled": {
			optim.NewSGD, optim.Config{LearningRate: 0.1, Schedule: optim.StepDecay(2, 0.5)}, []float64{0.9, 0.85, 0.95},
		},
		"AdamW": { // as PyTorch 2.1 gives
			optim.NewAdamW, optim.Config{LearningRate: 0.01, WeightDecay: 0.1}, []float64{0.9890000001, 0.97868920383, 0.979774084882},
		},
		"Adam": {optim.NewAdam, optim.Config{LearningRate: 0.001}, []float64{0.999, 0.998067821, 0.998274178}},
		"Adam, adjusted": {
			optim.NewAdam, optim.Config{LearningRate: 0.001, Rescale: 0.5, Clip: 0.4, WeightDecay: 0.01},
			[]float64{0.999000001, 0.998035559, 0.99785485},
		},
	} {
		t.Run(name, func(t *testing.T) {
			o, err := c.new(c.cfg)
			require.NoError(t, err)
			follow[float64](t, o, 1e-9, c.want)
			follow[float32](t, o, 2e-7, c.want)
		})
	}
}

func TestHalfFloatWeights(t *testing.T) {
	o, err := optim.NewSGD(optim.Config{LearningRate: 0.5, Momentum: 0.5})
	require.NoError(t, err)
	filled := func(x float32) []tensor.Float16 { return slices.Repeat([]tensor.Float16{tensor.ToFloat16(x)}, 5000) }
	w := filled(4)
	for range 2 {
		require.NoError(t, o.Update(t.Context(), "w", tensor.Wrap(filled(2)), tensor.Wrap(w)))
	}
	require.Equal(t, filled(1.5), w)
}

func TestASkippedOrWrongStepChangesNothing(t *testing.T) {
	ctx, e := start(t)
	o, err := optim.NewAdam(optim.Config{LearningRate: 0.001})
	require.NoError(t, err)
	w, bad := tensor.Wrap([]float64{1}), tensor.Wrap([]float64{100})
	e.Push(ctx, ops.Op{Invalid: io.EOF}, vars.Write(bad))
	o.Step(ctx, e, "w", w, bad)
	o.Step(ctx, e, "w", w, tensor.New[float64](2))
	o.Step(ctx, e, "w", tensor.New[float64](2), tensor.New[float64](2))
	o.Step(ctx, e, "w", w, tensor.Wrap([]float64{1}))
	require.NoError(t, o.SetLearningRate(5), "only later steps see this")

	require.NoError(t, e.Wait(ctx, w))
	require.InDelta(t, 0.999, tensor.Data[float64](w)[0], 1e-9)
	state, err := o.State("w", w)
	require.NoError(t, err)
	require.Equal(t, []int64{1}, tensor.Data[int64](state[0]))
	err = e.WaitAll(ctx)
	require.ErrorContains(t, err, `key "w": the weights are float64[1] and the gradient float64[2]`)
	require.ErrorContains(t, err, "but its state is float64[1]")
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]optim.Config{
		"LearningRate is 0": {},
		"Momentum is 1":     {LearningRate: 1, Momentum: 1},
		"Clip is NaN":       {LearningRate: 1, Clip: math.NaN()},
		"are for Adam":      {LearningRate: 1, Beta1: 0.5},
	} {
		_, err := optim.NewSGD(cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestSchedulesAreWhatPackageMathGives(t *testing.T) {
	cosine, decay := optim.Cosine(1000), optim.StepDecay(3, 0.9)
	for step := 1; step <= 1000; step++ {
		require.InDelta(t, (1+math.Cos(math.Pi*float64(step-1)/1000))/2, cosine(step), 1e-15)
		require.InEpsilon(t, math.Pow(0.9, float64((step-1)/3)), decay(step), 1e-13)
	}
	require.Equal(t, []float64{1, 0, 0}, []float64{cosine(1), cosine(1001), cosine(5000)})
}

func ExampleWarmup() {
	schedule := optim.Warmup(2, optim.Cosine(3))
	for step := 1; step <= 7; step++ {
		fmt.Printf("%.2f ", schedule(step))
	}
	// Output: 0.50 1.00 1.00 0.75 0.25 0.00 0.00
}
