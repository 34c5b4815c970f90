package stepper_test

import (
	"context"
	"io"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/tensor"
)

var (
	adam     = stepper.Adam{Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8}
	idleRule = stepper.UserRule{Moments: 1, Scalars: 1, Func: func(context.Context, stepper.RuleStep) error { return nil }}
)

// newOptimizer fills the defaults in. The key "bias" has no decay, and the key "bad" has no settings.
func newOptimizer(algorithm stepper.Algorithm, settings stepper.Settings) *stepper.Optimizer {
	settings.LearningRate, settings.Rescale, settings.Clip = 1, 1, math.Inf(1)
	settings.ForKey = func(key string) (stepper.KeySettings, error) {
		if key == "bad" {
			return stepper.KeySettings{}, io.EOF
		}
		return stepper.KeySettings{RateFactor: 1, NoDecay: key == "bias"}, nil
	}
	return stepper.Of(stepper.New(algorithm, settings))
}

func TestTakesRows(t *testing.T) {
	for name, c := range map[string]struct {
		algorithm stepper.Algorithm
		settings  stepper.Settings
		want      []string
	}{
		"plain SGD":    {stepper.SGD{}, stepper.Settings{MasterWeights: true}, []string{"w", "bias"}},
		"weight decay": {stepper.SGD{}, stepper.Settings{WeightDecay: 0.1}, []string{"bias"}},
		"momentum":     {stepper.SGD{Momentum: 0.9}, stepper.Settings{}, nil},
		"Adam":         {adam, stepper.Settings{}, nil},
		"a rule":       {idleRule, stepper.Settings{}, nil},
		"lazy":         {adam, stepper.Settings{Lazy: true, WeightDecay: 0.1}, []string{"w", "bias", "bad"}},
	} {
		o := newOptimizer(c.algorithm, c.settings)
		for _, key := range []string{"w", "bias", "bad"} {
			require.Equal(t, slices.Contains(c.want, key), o.TakesRows(key), "%s, %s", name, key)
		}
		for _, key := range []string{"w", "bias"} {
			_, err := o.Key(key, tensor.New[float32](1))
			require.NoError(t, err)
		}
		o.ForKey = nil // a key that has state does not need it
		for _, key := range []string{"w", "bias"} {
			require.Equal(t, slices.Contains(c.want, key), o.TakesRows(key), "%s, %s with state", name, key)
		}
	}
}

func TestRunsOfAnyLengthInWeightsOfAnyShape(t *testing.T) {
	subtract := stepper.UserRule{Func: func(_ context.Context, s stepper.RuleStep) error {
		for i, g := range tensor.Data[float32](s.Grad) {
			tensor.Data[float32](s.Weights)[i] -= g
		}
		return nil
	}}
	runs := []stepper.Run{{From: 1, Len: 2}, {From: 3, Len: 0}, {From: 3, Len: 1}, {From: 9, Len: fanout.RangeLength + 5}}
	for _, algorithm := range []stepper.Algorithm{stepper.SGD{}, subtract} {
		weights := tensor.New[float32](2, 2, fanout.RangeLength)
		var grad []float32
		want := make([]float32, weights.Len())
		for _, run := range runs {
			for i := run.From; i < run.From+run.Len; i++ {
				grad = append(grad, float32(i))
				want[i] = -float32(i)
			}
		}
		o := newOptimizer(algorithm, stepper.Settings{})
		require.NoError(t, o.UpdateRuns(t.Context(), "w", weights, tensor.BufferOf(grad), runs))
		require.True(t, slices.Equal(want, tensor.Data[float32](weights)), algorithm)
	}
}

func TestBadRunsChangeNothingAndMakeNoState(t *testing.T) {
	o, weights := newOptimizer(adam, stepper.Settings{}), tensor.New[float32](6)
	o.NoteUnstepped("w")
	grad := tensor.BufferOf([]float32{1, 1, 1})
	for want, runs := range map[string][]stepper.Run{
		"run 0 has 3 elements from -1":                    {{From: -1, Len: 3}},
		"run 1 has -1 elements from 5":                    {{From: 0, Len: 4}, {From: 5, Len: -1}},
		"from 4, but the weights are float32[6]":          {{From: 4, Len: 3}},
		"run 0 has 0 elements from 7":                     {{From: 7, Len: 0}},
		"elements from 2, but":                            {{From: 2, Len: math.MaxInt}},
		"run 1 begins at 1, and the one before ends at 2": {{From: 0, Len: 2}, {From: 1, Len: 1}},
		"want ascending, disjoint runs":                   {{From: 4, Len: 2}, {From: 0, Len: 1}},
		"the runs have 0 elements, and the gradient 3":    nil,
	} {
		require.ErrorContains(t, o.UpdateRuns(t.Context(), "w", weights, grad, runs), want)
	}
	runs := []stepper.Run{{From: 0, Len: 3}}
	require.ErrorContains(t, o.UpdateRuns(t.Context(), "w", nil, grad, runs), `key "w": the weights are nil`)
	require.ErrorContains(t, o.UpdateRuns(t.Context(), "w", weights, tensor.Buffer{}, nil), "and the gradient")
	require.ErrorIs(t, o.UpdateRuns(t.Context(), "bad", weights, grad, runs), io.EOF)
	require.Equal(t, make([]float32, 6), tensor.Data[float32](weights))
	require.True(t, o.NeedsNoState("w"))
}

// sparseStep returns a function that steps 100 runs of a table of 10,000 rows, whose state exists already.
func sparseStep(tb testing.TB, algorithm stepper.Algorithm, dtype tensor.DType, width int) func() {
	o := newOptimizer(algorithm, stepper.Settings{MasterWeights: true})
	weights, grad := tensor.Zeros(dtype, 10_000, width), tensor.BufferOf(slices.Repeat([]float32{1}, 100*width))
	runs := make([]stepper.Run, 100)
	for i := range runs {
		runs[i] = stepper.Run{From: 97 * i * width, Len: width}
	}
	step := func() {
		if err := o.UpdateRuns(tb.Context(), "w", weights, grad, runs); err != nil {
			tb.Fatal(err)
		}
	}
	step()
	return step
}

func TestAStepOfRunsAllocatesNothingLikeTheTable(t *testing.T) {
	const width, touchedBytes = 64, 100 * 64 * 4
	for _, c := range []struct {
		algorithm stepper.Algorithm
		limit     uint64
	}{{stepper.SGD{}, touchedBytes / 10}, {adam, touchedBytes / 10}, {idleRule, 3 * touchedBytes}} {
		const steps = 100
		step := sparseStep(t, c.algorithm, tensor.F32, width)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range steps {
			step()
		}
		runtime.ReadMemStats(&after)
		require.Less(t, (after.TotalAlloc-before.TotalAlloc)/steps, c.limit, c.algorithm)
	}
}

func BenchmarkUpdateRuns(b *testing.B) {
	for _, c := range []struct {
		name      string
		algorithm stepper.Algorithm
		dtype     tensor.DType
		width     int
	}{
		{"SGD/16", stepper.SGD{}, tensor.F32, 16}, {"SGD/64", stepper.SGD{}, tensor.F32, 64},
		{"Adam/16", adam, tensor.F32, 16}, {"Adam/64", adam, tensor.F32, 64},
		{"Adam/64/bfloat16", adam, tensor.BF16, 64}, {"rule/64", idleRule, tensor.F32, 64},
	} {
		b.Run(c.name, func(b *testing.B) {
			step := sparseStep(b, c.algorithm, c.dtype, c.width)
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}
