package optim_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestAReplayedStepTakesTheRateAndTheStateOfTheMoment(t *testing.T) {
	run := func(replays bool) []string {
		ctx, e := start(t)
		o := must(optim.NewAdam(optim.Config{LearningRate: 0.1, Schedule: optim.Cosine(20), MasterWeights: true}))
		w, grad := tensorOf(tensor.BF16, 1, 2), tensorOf(tensor.F32, 0, 0)
		step := replaytest.RecordIf(t, replays, e, func(ctx context.Context) { o.Step(ctx, e, "w", w, grad) })

		var history replaytest.History
		release := replaytest.Hold(ctx, e, w)
		for i := range 8 {
			linalg.Fill(ctx, e, grad, float64(i)-2.5)
			switch i {
			case 2:
				require.NoError(t, o.SetLearningRate(0.5))
			case 3:
				e.Push(ctx, ops.Op{Name: "backward", Invalid: io.EOF}, vars.Write(grad))
			case 4:
				o.Reset("w")
			case 6:
				linalg.Fill(ctx, e, stepper.Of(o).Rate.Tensor, 0.25) // as a restore does
			}
			step(ctx)
			history.Note(ctx, e, append(must(o.State("w", w)), w)...)
		}
		release()
		return history.Finish(ctx, e)
	}
	require.Equal(t, run(false), run(true))
}

func TestARateIsSetAtEachReplayOnlyThroughAtReplay(t *testing.T) {
	ctx, e := start(t)
	o := must(optim.NewSGD(optim.Config{LearningRate: 1}))
	w, grad := tensorOf(tensor.F32, 0), tensorOf(tensor.F32, 1)
	replay := replaytest.Record(t, e, func(ctx context.Context) {
		o.Step(ctx, e, "w", w, grad)
		ops.AtReplay(ctx, func(context.Context) { require.NoError(t, o.SetLearningRate(100)) })
		require.NoError(t, o.SetLearningRate(10))
	})
	replay(ctx)
	replay(ctx)
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, []float64{-110}, valuesOf(w))
}

func TestUpdateFailsRecordAndTakesNoStep(t *testing.T) {
	_, e := start(t)
	o := must(optim.NewSGD(optim.Config{LearningRate: 1}))
	w := tensorOf(tensor.F32, 0)
	replaytest.Refused(t, e, "Optimizer.Update", func(ctx context.Context) error { return o.Update(ctx, "w", tensorOf(tensor.F32, 1), w) })
	require.Equal(t, []float64{0}, valuesOf(w))
}
