package optim_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func ExampleOptimizer_UpdateRows() {
	ctx := context.Background()
	sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})

	table, grad := tensor.New[float32](4, 2), tensor.Wrap([]float32{1, 2, 3, 4}, 2, 2)
	err := sgd.UpdateRows(ctx, "table", []int{1, 3}, grad, table)
	fmt.Println(err, tensor.Data[float32](table))
	// Output: <nil> [0 0 -0.5 -1 0 0 -1.5 -2]
}

// table is the weights of a property test, and the source of their gradients.
type table struct {
	weights       *tensor.Tensor // a matrix or a flat vector
	height, width int
	gradDType     tensor.DType
	random        *rand.Rand
}

func drawTable(t *rapid.T) table {
	narrow := rapid.SampledFrom([]tensor.DType{tensor.F32, tensor.F16, tensor.BF16})
	tab := table{
		height: rapid.IntRange(1, 6).Draw(t, "height"),
		// These widths lie on both sides of a vector register, and of a block of half floats.
		width:     rapid.SampledFrom([]int{1, 3, 8, 21, 64, 1030}).Draw(t, "width"),
		gradDType: rapid.SampledFrom([]tensor.DType{tensor.F32, tensor.F64, tensor.F16, tensor.BF16}).Draw(t, "gradient"),
		random:    rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
	}
	dtype := tensor.F64
	if tab.gradDType != tensor.F64 {
		dtype = narrow.Draw(t, "weights")
	}
	tab.weights = randomTensor(tab.random, dtype, tab.height*tab.width)
	if rapid.Bool().Draw(t, "matrix") {
		tab.weights = tab.weights.Reshape(tab.height, tab.width)
	}
	return tab
}

func (tab table) drawRows(t *rapid.T) []int {
	rows := rapid.SliceOfDistinct(rapid.IntRange(0, tab.height-1), rapid.ID).Draw(t, "rows")
	slices.Sort(rows)
	return rows
}

// gradients returns a random gradient of some rows, and the same as a whole gradient that is zero elsewhere.
func (tab table) gradients(rows []int) (compact, whole *tensor.Tensor) {
	compact = randomTensor(tab.random, tab.gradDType, len(rows)*tab.width).Reshape(len(rows), tab.width)
	whole = tensor.Zeros(tab.gradDType, tab.weights.Shape()...)
	for i, row := range rows {
		copy(tab.rowBytes(whole, row), tab.rowBytes(compact, i))
	}
	return compact, whole
}

func (tab table) rowBytes(t *tensor.Tensor, row int) []byte {
	return t.Buffer().Slice(row*tab.width, (row+1)*tab.width).Bytes()
}

func clone(t *tensor.Tensor) *tensor.Tensor {
	c := tensor.Zeros(t.DType(), t.Shape()...)
	copy(c.Buffer().Bytes(), t.Buffer().Bytes())
	return c
}

// bitsOf returns a copy of the bytes of a key's state, and then of its weights.
func bitsOf(o *optim.Optimizer, key string, weights *tensor.Tensor) [][]byte {
	var bits [][]byte
	for _, t := range append(must(o.State(key, weights)), weights) {
		bits = append(bits, slices.Clone(t.Buffer().Bytes()))
	}
	return bits
}

func TestPlainSGDOnRowsIsUpdateWithZerosElsewhere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := optim.Config{
			LearningRate: 0.1, MasterWeights: rapid.Bool().Draw(t, "MasterWeights"),
			Rescale: rapid.SampledFrom([]float64{0, 0.3}).Draw(t, "Rescale"), Clip: rapid.SampledFrom([]float64{0, 0.2}).Draw(t, "Clip"),
		}
		if rapid.Bool().Draw(t, "Schedule") {
			cfg.Schedule = optim.Warmup(2, optim.Cosine(5))
		}
		o, tab := must(optim.NewSGD(cfg)), drawTable(t)
		want := clone(tab.weights)
		for step := range 5 {
			rows := tab.drawRows(t)
			compact, whole := tab.gradients(rows)
			require.NoError(t, o.UpdateRows(t.Context(), "rows", rows, compact, tab.weights))
			require.NoError(t, o.Update(t.Context(), "whole", whole, want))
			require.Equal(t, bitsOf(o, "whole", want), bitsOf(o, "rows", tab.weights))
			require.NoError(t, o.SetLearningRate(0.07*float64(step+1)))
		}
	})
}

func TestRowsFollowTheFormulasAndTheOthersStandStill(t *testing.T) {
	for _, f := range formulas {
		t.Run(f.name, rapid.MakeCheck(func(t *rapid.T) {
			cfg := everySetting()
			cfg.Lazy = rapid.Bool().Draw(t, "Lazy")
			key, factor, decay := "weights", 1.0, 0.2
			if rapid.Bool().Draw(t, "bias") {
				key, factor, decay = "bias", 3, 0
			}
			o, tab := must(f.build(cfg)), drawTable(t)
			want := make([]weight, tab.weights.Len())
			for i, value := range valuesOf(tab.weights) {
				want[i].w = value
			}
			state := must(o.State(key, tab.weights))
			byElement := append(slices.Clone(state[1:]), tab.weights)

			for step := 1; step <= 5; step++ {
				var before []*tensor.Tensor
				for _, live := range byElement {
					before = append(before, clone(live))
				}
				rows := tab.drawRows(t)
				compact, _ := tab.gradients(rows)
				require.NoError(t, o.UpdateRows(t.Context(), key, rows, compact, tab.weights))
				require.Equal(t, []int64{int64(step)}, tensor.Data[int64](state[0]))

				for i, g := range valuesOf(compact) {
					x := &want[rows[i/tab.width]*tab.width+i%tab.width]
					f.step(x, float64(step), 0.1*factor*cfg.Schedule(step), decay, max(min(0.5*g, 0.4), -0.4))
				}
				for row := range tab.height {
					if slices.Contains(rows, row) {
						continue
					}
					for i, live := range byElement {
						require.Equal(t, tab.rowBytes(before[i], row), tab.rowBytes(live, row))
					}
				}
			}

			got, tolerance := valuesOf(tab.weights), 2e-6
			switch tab.weights.DType() {
			case tensor.F64:
				tolerance = 1e-13
			case tensor.F16, tensor.BF16:
				for i, remainder := range valuesOf(state[len(state)-1]) {
					got[i] += remainder
				}
			}
			worst := 0.0
			for i := range want {
				worst = max(worst, math.Abs(got[i]-want[i].w))
			}
			require.Less(t, worst, tolerance)
		}))
	}
}

// newSumRule returns an optimizer whose rule uses all that it is given: two moments, a scalar and the step's numbers.
func newSumRule(cfg optim.Config) (*optim.Optimizer, error) {
	return optim.NewFromRule(optim.Rule{Moments: 2, Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		w, sums, last := valuesOf(s.Weights), valuesOf(s.State[0]), valuesOf(s.State[1])
		total := tensor.Data[float64](s.State[2])
		for i, g := range valuesOf(s.Grad) {
			total[0] += g / float64(s.Number*len(w))
			sums[i] += g
			w[i] -= s.Rate * (sums[i] + last[i] + total[0] + s.WeightDecay*w[i])
			last[i] = g
		}
		for target, values := range map[*tensor.Tensor][]float64{s.Weights: w, s.State[0]: sums, s.State[1]: last} {
			copy(target.Buffer().Bytes(), tensorOf(target.DType(), values...).Buffer().Bytes())
		}
		return nil
	}}, cfg)
}

func TestAStepOfAllRowsIsUpdateAndAlternatesWithIt(t *testing.T) {
	for _, f := range append(slices.Clone(formulas), formula{name: "a rule", build: newSumRule}) {
		t.Run(f.name, rapid.MakeCheck(func(t *rapid.T) {
			cfg := everySetting()
			cfg.MasterWeights = rapid.Bool().Draw(t, "MasterWeights")
			ordinary := must(f.build(cfg))
			cfg.Lazy = true
			o, tab := must(f.build(cfg)), drawTable(t)
			want, rows := clone(tab.weights), []int{0, 1, 2, 3, 4, 5}[:tab.height]
			for range 4 {
				compact, whole := tab.gradients(rows)
				if rapid.Bool().Draw(t, "by Update") {
					require.NoError(t, o.Update(t.Context(), "w", whole, tab.weights))
				} else {
					require.NoError(t, o.UpdateRows(t.Context(), "w", rows, compact, tab.weights))
				}
				require.NoError(t, ordinary.Update(t.Context(), "w", whole, want))
				require.Equal(t, bitsOf(ordinary, "w", want), bitsOf(o, "w", tab.weights))
			}
		}))
	}
}

func TestARuleGetsCopiesOfTheRowsWhichAreKeptIfItSucceeds(t *testing.T) {
	var seen string
	var failure error
	o := must(optim.NewFromRule(optim.Rule{Moments: 1, Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		seen = fmt.Sprintf("%s %d %v %v %.2f %v %v", s.Key, s.Number, s.Weights, valuesOf(s.Weights), valuesOf(s.Grad), s.State, valuesOf(s.State[0]))
		for i := range s.Weights.Len() {
			tensor.Data[float32](s.Weights)[i] += 10 + 0x1p-10
			tensor.Data[float32](s.State[0])[i] += float32(i + 1)
		}
		tensor.Data[float64](s.State[1])[0]++
		return failure
	}}, everySetting()))
	w, grad := tensorOf(tensor.BF16, 1, 2, 3, 4, 5, 6).Reshape(3, 2), tensorOf(tensor.F16, 0.5, -8, 0, 8).Reshape(2, 2)
	state := must(o.State("w", w))

	require.NoError(t, o.UpdateRows(t.Context(), "w", []int{0, 2}, grad, w))
	require.Equal(t, "w 1 float32[4] [1 2 5 6] [0.25 -0.40 0.00 0.40] [float32[4] float64[]] [0 0 0 0]", seen)
	require.Equal(t, []float64{11, 12, 3, 4, 15, 16}, valuesOf(w))
	require.Equal(t, []float64{1, 2, 0, 0, 3, 4}, valuesOf(state[1]))
	require.Equal(t, []float64{0x1p-10, 0x1p-10, 0, 0, 0x1p-10, 0x1p-10}, valuesOf(state[3]))

	require.NoError(t, o.UpdateRows(t.Context(), "w", nil, tensor.New[float32](0, 2), w))
	require.Equal(t, "w 2 float32[0] [] [] [float32[0] float64[]] []", seen)
	require.Equal(t, []float64{2}, valuesOf(state[2]))

	before := bitsOf(o, "w", w)
	failure = io.EOF
	require.ErrorIs(t, o.UpdateRows(t.Context(), "w", []int{1, 2}, grad, w), io.EOF)
	require.Equal(t, "w 3 float32[4] [3 4 15.0009765625 16.0009765625] [0.25 -0.40 0.00 0.40] [float32[4] float64[]] [0 0 3 4]", seen)
	require.Equal(t, before, bitsOf(o, "w", w))
}

func TestRowsOfOtherShapes(t *testing.T) {
	o := must(optim.NewSGD(optim.Config{LearningRate: 1}))
	vector, cube := tensor.New[float32](3), tensor.New[float32](2, 2, 2)
	require.NoError(t, o.UpdateRows(t.Context(), "vector", []int{0, 2}, tensorOf(tensor.F32, -1, -2), vector))
	require.Equal(t, []float64{1, 0, 2}, valuesOf(vector))
	require.NoError(t, o.UpdateRows(t.Context(), "cube", []int{1}, tensorOf(tensor.F32, -1, -2, -3, -4).Reshape(1, 2, 2), cube))
	require.Equal(t, []float64{0, 0, 0, 0, 1, 2, 3, 4}, valuesOf(cube))
	require.NoError(t, o.UpdateRows(t.Context(), "empty", []int{1, 2}, tensor.New[float32](2, 0), tensor.New[float32](3, 0)))
}

func TestBadRowsChangeNothing(t *testing.T) {
	o := must(optim.NewAdam(optim.Config{LearningRate: 1}))
	w, grad := tensor.New[float32](3, 2), tensorOf(tensor.F32, 1, 1, 1, 1).Reshape(2, 2)
	before := bitsOf(o, "w", w)
	for want, c := range map[string]struct {
		rows          []int
		grad, weights *tensor.Tensor
	}{
		"row 0 comes after row 1: want ascending, distinct rows": {[]int{1, 0}, grad, w},
		"row 1 comes after row 1":                                {[]int{1, 1}, grad, w},
		"have 3 rows of 2 elements, and none numbered 3":         {[]int{0, 3}, grad, w},
		"none numbered -1":                                       {[]int{-1, 0}, grad, w},
		fmt.Sprint("none numbered ", math.MaxInt):                {[]int{0, math.MaxInt}, grad, w},
		"have 2 rows of 2 elements, and none numbered 2":         {[]int{0, 2}, grad, tensor.New[float32](5)},
		"the gradient is float32[2 2]: want 3 rows":              {[]int{0, 1, 2}, grad, w},
		"the gradient is float32[]":                              {[]int{0}, tensor.New[float32](), w},
		"want rows of the same width":                            {[]int{0}, tensor.New[float32](1, 3), w},
		"the weights are float32[3 2] and the gradient float64":  {[]int{0}, tensor.New[float64](1, 2), w},
		"want floats":                   {[]int{0}, tensor.New[int32](1, 2), tensor.New[int32](3, 2)},
		"the gradient nil":              {nil, nil, w},
		"the weights are nil":           {[]int{0, 1}, grad, nil},
		"but its state is float32[3 2]": {[]int{0, 1}, grad, tensor.New[float32](4, 2)},
	} {
		err := o.UpdateRows(t.Context(), "w", c.rows, c.grad, c.weights)
		require.ErrorContains(t, err, `key "w": `)
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, before, bitsOf(o, "w", w))
}

func TestUpdateRowsFailsRecordAndTakesNoStep(t *testing.T) {
	_, e := start(t)
	o, w := must(optim.NewSGD(optim.Config{LearningRate: 1})), tensorOf(tensor.F32, 0)
	replaytest.Refused(t, e, "Optimizer.UpdateRows", func(ctx context.Context) error {
		return o.UpdateRows(ctx, "w", []int{0}, tensorOf(tensor.F32, 1), w)
	})
	require.Equal(t, []float64{0}, valuesOf(w))
}

func TestLazyIsToldOnlyThroughTheStepper(t *testing.T) {
	for _, lazy := range []bool{false, true} {
		o := must(optim.NewAdam(optim.Config{LearningRate: 1, Lazy: lazy}))
		require.Equal(t, lazy, stepper.Of(o).TakesRows("w"))
	}
	_, found := reflect.TypeFor[*optim.Optimizer]().MethodByName("TakesRows")
	require.False(t, found, "it would be promoted to a user's type that embeds an Optimizer and overrides Update")
}
