package optim_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func tensorOf(dtype tensor.DType, values ...float64) *tensor.Tensor {
	t := tensor.Zeros(dtype, len(values))
	kernel.Convert(t.Buffer(), tensor.BufferOf(values), 1)
	return t
}

func valuesOf(t *tensor.Tensor) []float64 {
	values := make([]float64, t.Len())
	kernel.Convert(tensor.BufferOf(values), t.Buffer(), 1)
	return values
}

// randomTensor has values between -1 and 1.
func randomTensor(random *rand.Rand, dtype tensor.DType, n int) *tensor.Tensor {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64(random.IntN(2048)-1024) / 1024
	}
	return tensorOf(dtype, values...)
}

// weight is one weight and its moments, stepped in float64 by the formulas as the package comment writes them.
type weight struct{ w, m, v float64 }

type formula struct {
	name  string
	build func(optim.Config) (*optim.Optimizer, error)
	step  func(x *weight, t, rate, decay, g float64)
}

var formulas = []formula{
	{"SGD", optim.NewSGD, func(x *weight, _, rate, decay, g float64) { x.w -= rate * (g + decay*x.w) }},
	{"momentum", func(cfg optim.Config) (*optim.Optimizer, error) {
		cfg.Momentum = 0.8
		return optim.NewSGD(cfg)
	}, func(x *weight, _, rate, decay, g float64) {
		x.m = 0.8*x.m - rate*(g+decay*x.w)
		x.w += x.m
	}},
	{"Adam", withLargeEpsilon(optim.NewAdam), func(x *weight, t, rate, decay, g float64) {
		x.adamMoments(g + decay*x.w)
		x.w -= rate * math.Sqrt(1-math.Pow(0.999, t)) / (1 - math.Pow(0.9, t)) * x.m / (math.Sqrt(x.v) + largeEpsilon)
	}},
	{"AdamW", withLargeEpsilon(optim.NewAdamW), func(x *weight, t, rate, decay, g float64) {
		x.w -= rate * decay * x.w
		x.adamMoments(g)
		x.w -= rate * x.m / (1 - math.Pow(0.9, t)) / (math.Sqrt(x.v/(1-math.Pow(0.999, t))) + largeEpsilon)
	}},
}

// largeEpsilon shows where a formula adds it.
const largeEpsilon = 0.05

func withLargeEpsilon(build func(optim.Config) (*optim.Optimizer, error)) func(optim.Config) (*optim.Optimizer, error) {
	return func(cfg optim.Config) (*optim.Optimizer, error) {
		cfg.Epsilon = largeEpsilon
		return build(cfg)
	}
}

func (x *weight) adamMoments(g float64) { x.m, x.v = 0.9*x.m+0.1*g, 0.999*x.v+0.001*g*g }

func everySetting() optim.Config {
	return optim.Config{
		LearningRate: 0.1, Schedule: optim.Warmup(2, optim.Cosine(5)), Rescale: 0.5, Clip: 0.4, WeightDecay: 0.2, MasterWeights: true,
		ForKey: func(key string) optim.KeyConfig {
			return map[string]optim.KeyConfig{"bias": {NoDecay: true, RateFactor: 3}}[key]
		},
	}
}

func TestEveryFormulaInEveryPrecision(t *testing.T) {
	ctx, e := start(t)
	random := rand.New(rand.NewPCG(1, 2))
	dtypes := [][2]tensor.DType{{tensor.F64, tensor.F64}, {tensor.F32, tensor.F32}, {tensor.F32, tensor.F16}, {tensor.BF16, tensor.BF16}, {tensor.F16, tensor.F32}}
	for i, f := range formulas {
		for j, pair := range dtypes {
			o := must(f.build(everySetting()))
			for _, key := range []struct {
				name          string
				n             int
				factor, decay float64
			}{{"bias", 21, 3, 0}, {"weights", map[bool]int{true: 140_003, false: 1100}[j == i], 1, 0.2}} {
				w := randomTensor(random, pair[0], key.n)
				want := make([]weight, key.n)
				for k, value := range valuesOf(w) {
					want[k].w = value
				}
				for step := 1; step <= 3; step++ {
					grad, rate := randomTensor(random, pair[1], key.n), 0.1*key.factor*everySetting().Schedule(step)
					for k, g := range valuesOf(grad) {
						f.step(&want[k], float64(step), rate, key.decay, max(min(0.5*g, 0.4), -0.4))
					}
					o.Step(ctx, e, key.name, w, grad)
				}
				require.NoError(t, e.Wait(ctx, w))

				got, worst := valuesOf(w), 0.0
				if state := must(o.State(key.name, w)); pair[0].Size() == 2 {
					for k, residual := range valuesOf(state[len(state)-1]) {
						got[k] += residual
					}
				}
				for k := range want {
					worst = max(worst, math.Abs(got[k]-want[k].w))
				}
				require.Less(t, worst, map[bool]float64{true: 1e-14, false: 1e-6}[pair[0] == tensor.F64], "%s, %v, %s", f.name, pair, key.name)
			}
		}
	}
}

// The hash was taken on amd64 with the vector kernels.
func TestTrainingHasTheSameBitsOnEveryProcessor(t *testing.T) {
	random, hash := rand.New(rand.NewPCG(3, 4)), sha256.New()
	for _, f := range formulas {
		for _, dtype := range []tensor.DType{tensor.F64, tensor.F32, tensor.BF16} {
			cfg := everySetting()
			cfg.Schedule = optim.Cosine(97)
			o, w := must(f.build(cfg)), randomTensor(random, dtype, 19)
			for range 97 {
				require.NoError(t, o.Update(t.Context(), "w", randomTensor(random, dtype, 19), w))
				hash.Write(w.Buffer().Bytes())
			}
		}
	}
	require.Equal(t, "dd7d68f1a4d6d125", fmt.Sprintf("%x", hash.Sum(nil)[:8]))
}

func TestMasterWeightsLetSmallStepsAddUp(t *testing.T) {
	for master, want := range map[bool]float64{false: 1, true: 0.5} {
		o, w := must(optim.NewAdam(optim.Config{LearningRate: 0.001, MasterWeights: master})), tensorOf(tensor.BF16, 1)
		for range 500 {
			require.NoError(t, o.Update(t.Context(), "w", tensorOf(tensor.BF16, 1), w))
		}
		require.Equal(t, []float64{want}, valuesOf(w))
	}
}

func TestMasterWeightsFollowWeightsThatAreOverwritten(t *testing.T) {
	o, w := must(optim.NewSGD(optim.Config{LearningRate: 1, MasterWeights: true})), tensorOf(tensor.BF16, 1024, 1024, 1024)
	require.NoError(t, o.Update(t.Context(), "w", tensorOf(tensor.F32, 1.5, 1.5, 1.5), w))
	require.Equal(t, []float64{-1.5, -1.5, -1.5}, valuesOf(must(o.State("w", w))[1]))

	copy(w.Buffer().Bytes(), tensorOf(tensor.BF16, 1, 0).Buffer().Bytes())
	require.NoError(t, o.Update(t.Context(), "w", tensorOf(tensor.F32, 0.25, 0, 1.5), w))
	require.Equal(t, []float64{0.75, 0, 1020}, valuesOf(w))

	require.Len(t, must(o.State("float32", tensorOf(tensor.F32, 1))), 1, "only half floats need more")
	_, err := o.State("w", tensorOf(tensor.F32, 1, 1, 1))
	require.ErrorContains(t, err, "but its state is for bfloat16[3]")
}
