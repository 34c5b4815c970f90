package optim_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func ExampleNewFromRule() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})

	adagrad := optim.Rule{Name: "Adagrad", Moments: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		w, squares := tensor.Data[float32](s.Weights), tensor.Data[float32](s.State[0])
		for i, g := range tensor.Data[float32](s.Grad) {
			squares[i] += float32(g * g)
			w[i] -= float32(s.Rate) * g / (float32(math.Sqrt(float64(squares[i]))) + 1e-10)
		}
		return nil
	}}
	optimizer, err := optim.NewFromRule(adagrad, optim.Config{LearningRate: 0.5})

	w := tensor.Wrap([]float32{1})
	optimizer.Step(ctx, e, "w", w, tensor.Wrap([]float32{3}))
	optimizer.Step(ctx, e, "w", w, tensor.Wrap([]float32{4}))
	fmt.Printf("%v %v %.2f\n", err, e.Close(ctx), tensor.Data[float32](w))
	// Output: <nil> <nil> [0.10]
}

func ExampleConfig_forKey() {
	adamW, err := optim.NewAdamW(optim.Config{
		LearningRate: 0.1, WeightDecay: 0.5,
		ForKey: func(key string) optim.KeyConfig { return optim.KeyConfig{NoDecay: strings.HasSuffix(key, ".bias")} },
	})
	for _, key := range []string{"output.weights", "output.bias"} {
		w := tensor.Wrap([]float32{1})
		fmt.Println(errors.Join(err, adamW.Update(context.Background(), key, tensor.New[float32](1), w)), tensor.Data[float32](w))
	}
	// Output:
	// <nil> [0.95]
	// <nil> [1]
}

func TestARuleGetsWhatTheBuiltInOnesUse(t *testing.T) {
	ctx, e := start(t)
	var seen []string
	o := must(optim.NewFromRule(optim.Rule{Moments: 1, Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		seen = append(seen, fmt.Sprintf("%s %d %.2f %v %v %v %v", s.Key, s.Number, s.Rate, s.WeightDecay, s.Weights, valuesOf(s.Grad), s.State))
		tensor.Data[float32](s.Weights)[0] -= 0x1p-10
		return nil
	}}, everySetting()))

	w, grad := tensorOf(tensor.BF16, 1, 1).Reshape(2, 1), tensorOf(tensor.F16, 0.5, -8).Reshape(2, 1)
	for range 4 {
		o.Step(ctx, e, "bias", w, grad)
	}
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, "bias 2 0.30 0 float32[2 1] [0.25 -0.4000000059604645] [float32[2 1] float64[]]", seen[1])
	require.Equal(t, []float64{1 - 0x1p-8, 1}, valuesOf(w), "four steps that are each too small for bfloat16")
	require.Equal(t, []float64{0.5, -8}, valuesOf(grad))
	require.Equal(t, "[int64[] float32[2 1] float64[] float32[2 1]]", fmt.Sprint(must(o.State("bias", w))))
}

func TestARuleThatFailsFailsItsWeights(t *testing.T) {
	ctx, e := start(t)
	o := must(optim.NewFromRule(optim.Rule{Apply: func(context.Context, optim.RuleStep) error { return io.EOF }}, optim.Config{LearningRate: 1}))
	w := tensorOf(tensor.F32, 1)
	o.Step(ctx, e, "w", w, tensorOf(tensor.F32, 1))
	require.ErrorIs(t, e.Wait(ctx, w), io.EOF)
}

func TestBadRulesAndKeySettings(t *testing.T) {
	apply := func(context.Context, optim.RuleStep) error { return nil }
	for want, rule := range map[string]optim.Rule{"no Apply": {}, "-1 moments": {Moments: -1, Apply: apply}, "65 scalars": {Scalars: 65, Apply: apply}} {
		_, err := optim.NewFromRule(rule, optim.Config{LearningRate: 1})
		require.ErrorContains(t, err, want)
	}
	_, err := optim.NewFromRule(optim.Rule{Apply: apply}, optim.Config{LearningRate: 1, Momentum: 0.9})
	require.ErrorContains(t, err, "settings of its own")

	o := must(optim.NewSGD(optim.Config{LearningRate: 1, ForKey: func(string) optim.KeyConfig { return optim.KeyConfig{RateFactor: -1} }}))
	_, err = o.State("w", tensorOf(tensor.F32, 1))
	require.ErrorContains(t, err, `key "w": optim: RateFactor is -1`)
}
