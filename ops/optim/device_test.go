package optim_test

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// bitsAnywhere is bitsOf for weights that may be on a device.
func bitsAnywhere(t *testing.T, o *optim.Optimizer, weights *tensor.Tensor) [][]byte {
	return bitsOf(o, "w", mockdevice.Download(t, weights))
}

// aFormulaAndARule has one of each of the two ways in which a step reaches a device.
var aFormulaAndARule = []formula{{name: "Adam", build: optim.NewAdam}, {name: "a rule", build: newSumRule}}

func TestDeviceTensorsInAnyMixGiveTheHostsBits(outer *testing.T) {
	ctx, e := start(outer)
	place := rapid.SampledFrom([]func(*tensor.Tensor) *tensor.Tensor{clone, mockdevice.Open(outer).Upload, mockdevice.Open(outer).Upload})
	optimizers := append(slices.Clone(formulas), formula{name: "a rule", build: newSumRule})
	rapid.Check(outer, func(t *rapid.T) {
		f, cfg := rapid.SampledFrom(optimizers).Draw(t, "optimizer"), everySetting()
		cfg.MasterWeights = rapid.Bool().Draw(t, "MasterWeights")
		onHost, o, tab := must(f.build(cfg)), must(f.build(cfg)), drawTable(t)
		weights := place.Draw(t, "place of the weights")(tab.weights)
		for range 4 {
			rows, placeGrad := tab.drawRows(t), place.Draw(t, "place of the gradient")
			compact, whole := tab.gradients(rows)
			switch rapid.SampledFrom([]string{"Step", "Update", "UpdateRows"}).Draw(t, "call") {
			case "Step":
				o.Step(ctx, e, "w", weights, placeGrad(whole))
				require.NoError(t, e.WaitAll(ctx))
				require.NoError(t, onHost.Update(ctx, "w", whole, tab.weights))
			case "Update":
				require.NoError(t, o.Update(ctx, "w", placeGrad(whole), weights))
				require.NoError(t, onHost.Update(ctx, "w", whole, tab.weights))
			default:
				require.NoError(t, o.UpdateRows(ctx, "w", rows, placeGrad(compact), weights))
				require.NoError(t, onHost.UpdateRows(ctx, "w", rows, compact, tab.weights))
			}
			require.Equal(t, bitsOf(onHost, "w", tab.weights), bitsAnywhere(outer, o, weights))
		}
	})
}

func TestAViewOfManyPiecesIsSteppedWholeAndByRows(t *testing.T) {
	ctx, e := start(t)
	d, random := mockdevice.Open(t), rand.New(rand.NewPCG(1, 2))
	// Two rows make more than one piece, so a piece ends inside a row.
	const height = 3
	width := staging.PieceLength(tensor.F32)/2 + 5
	want := randomTensor(random, tensor.BF16, (height+1)*width).Reshape(height+1, width)
	grad := randomTensor(random, tensor.F32, height*width).Reshape(height, width)
	base := d.Upload(want)

	train := func(weights, grad *tensor.Tensor) *optim.Optimizer {
		o := must(optim.NewAdamW(everySetting()))
		o.Step(ctx, e, "w", weights, grad)
		require.NoError(t, e.WaitAll(ctx))
		require.NoError(t, o.UpdateRows(ctx, "w", []int{0, 2}, grad.Slice(1, 3), weights))
		return o
	}
	onHost, o := train(want.Slice(1, height+1), grad), train(base.Slice(1, height+1), d.Upload(grad))
	require.Equal(t, bitsOf(onHost, "w", want.Slice(1, height+1)), bitsAnywhere(t, o, base.Slice(1, height+1)))
	require.Equal(t, want.Slice(0, 1).Buffer().Bytes(), mockdevice.Download(t, base.Slice(0, 1)).Buffer().Bytes())
}

func TestOnlyTheWeightsAndTheGradientOfTheRowsTravel(t *testing.T) {
	for _, f := range aFormulaAndARule {
		d, o := mockdevice.Open(t), must(f.build(everySetting()))
		table, grad := d.Upload(tensor.New[float32](1000, 8)), d.Upload(tensor.New[float32](3, 8))
		before := d.Mock.Counts()
		require.NoError(t, o.UpdateRows(t.Context(), "w", []int{4, 5, 900}, grad, table))
		after, rowBytes := d.Mock.Counts(), staging.Size(grad.Buffer())
		require.Equal(t, 2*rowBytes, after.Downloaded-before.Downloaded, f.name)
		require.Equal(t, rowBytes, after.Uploaded-before.Uploaded, f.name)
		require.False(t, staging.AnyOnDevice(must(o.State("w", table))...), f.name)
	}
}

func TestAStepThatADeviceFailsBeforeAnyChangeLeavesAllGood(t *testing.T) {
	for _, f := range aFormulaAndARule {
		t.Run(f.name, func(t *testing.T) {
			ctx, e := start(t)
			const n = 1024
			d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 2 * 4 * n})
			want, hostGrad := tensorOf(tensor.F32, slices.Repeat([]float64{1}, n)...), tensor.New[float32](n)
			weights, hog, grad := d.Upload(want), d.Upload(want), d.Zeros(tensor.F32, n)
			onHost, o := must(f.build(everySetting())), must(f.build(everySetting()))

			failsAndChangesNothing := func(cause error, arm func()) {
				arm()
				o.Step(ctx, e, "w", weights, grad)
				require.ErrorIs(t, e.WaitAll(ctx), cause)
				arm()
				require.ErrorIs(t, o.Update(ctx, "w", grad, weights), cause)
				arm()
				require.ErrorIs(t, o.UpdateRows(ctx, "w", []int{7}, grad.Slice(0, 1), weights), cause)
				require.Equal(t, bitsOf(onHost, "w", want), bitsAnywhere(t, o, weights))
			}
			succeeds := func() {
				o.Step(ctx, e, "w", weights, grad)
				require.NoError(t, e.Wait(ctx, weights))
				require.NoError(t, onHost.Update(ctx, "w", hostGrad, want))
				require.Equal(t, bitsOf(onHost, "w", want), bitsAnywhere(t, o, weights))
			}

			failsAndChangesNothing(device.ErrOutOfMemory, func() {})
			e.Free(ctx, hog, nil)
			require.NoError(t, e.WaitAll(ctx))
			succeeds()
			failsAndChangesNothing(io.ErrUnexpectedEOF, func() { d.Mock.FailNext(io.ErrUnexpectedEOF) })
			succeeds()

			d.Mock.Lose(io.ErrClosedPipe)
			o.Step(ctx, e, "w", weights, grad)
			require.ErrorIs(t, e.WaitAll(ctx), device.ErrLost)
			require.Equal(t, bitsOf(onHost, "w", want), bitsOf(o, "w", want), "the state")
		})
	}
}

func TestAFaultAfterTheStateHasChangedFailsTheWeightsAndTheState(t *testing.T) {
	ctx, e := start(t)
	d := mockdevice.Open(t)
	cfg := optim.Config{LearningRate: 1}
	rule := must(optim.NewFromRule(optim.Rule{Moments: 1, Apply: func(context.Context, optim.RuleStep) error {
		d.Mock.FailNext(io.ErrUnexpectedEOF)
		return nil
	}}, cfg))
	weights := d.Upload(tensorOf(tensor.F32, 1))
	rule.Step(ctx, e, "w", weights, tensorOf(tensor.F32, 1))
	for _, spoiled := range append(must(rule.State("w", weights)), weights) {
		require.ErrorIs(t, e.Wait(ctx, spoiled), io.ErrUnexpectedEOF)
	}

	// The first piece is stepped once two of the gradient and one of the weights have come. The fault hits the third.
	n := 2*staging.PieceLength(tensor.F64) + 1
	adam, weights := must(optim.NewAdam(cfg)), d.Upload(tensor.New[float64](n))
	other := mockdevice.Open(t)
	grad := other.Upload(tensor.New[float64](n))
	downloads := 0
	adam.Step(withDeviceWork(ctx, func(name string) {
		if name == "download" {
			if downloads++; downloads == 3 {
				other.Mock.FailNext(io.ErrNoProgress)
			}
		}
	}), e, "w", weights, grad)
	for _, spoiled := range append(must(adam.State("w", weights)), weights) {
		require.ErrorIs(t, e.Wait(ctx, spoiled), io.ErrNoProgress)
	}
}

// withDeviceWork has ended called whenever a copy is seen to end.
func withDeviceWork(ctx context.Context, ended func(name string)) context.Context {
	return context.WithValue(ctx, devicework.Key{}, devicework.Log(func(s devicework.Span) { ended(s.Name) }))
}

func TestAReplayStepsDeviceWeightsAndSkipsAFailedGradient(t *testing.T) {
	ctx, e := start(t)
	d, o := mockdevice.Open(t), must(optim.NewSGD(optim.Config{LearningRate: 1}))
	weights, grad := d.Zeros(tensor.F32, 2), d.Upload(tensorOf(tensor.F32, 1, 2))
	replay := replaytest.Record(t, e, func(ctx context.Context) { o.Step(ctx, e, "w", weights, grad) })
	replay(ctx)
	e.Push(ctx, ops.Op{Name: "backward", Invalid: io.EOF}, vars.Write(grad))
	replay(ctx)
	device.Copy(ctx, e, grad, tensorOf(tensor.F32, 10, 20))
	replay(ctx)
	require.NoError(t, e.Wait(ctx, weights))
	require.Equal(t, []float64{-11, -22}, valuesOf(mockdevice.Download(t, weights)))
}
