package optim_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestOneOptimizerServesTwoEngines(t *testing.T) {
	o := must(optim.NewSGD(optim.Config{LearningRate: 1}))
	require.NoError(t, o.SetLearningRate(2))
	for _, key := range []string{"a", "b"} {
		ctx, e := start(t)
		w := tensorOf(tensor.F32, 0)
		o.Step(ctx, e, key, w, tensorOf(tensor.F32, 1))
		require.NoError(t, e.Wait(ctx, w))
		require.Equal(t, []float64{-2}, valuesOf(w))
	}
}

func TestARateThatIsStateIsSetInPushOrder(t *testing.T) {
	ctx, e := t.Context(), must(engine.New(engine.Config{MaxPending: 3}))
	o := must(optim.NewSGD(optim.Config{LearningRate: 1}))
	rate, w, grad := stepper.Of(o).Rate.Tensor, tensorOf(tensor.F32, 0), tensorOf(tensor.F32, 1)

	release := make(chan struct{})
	e.Push(ctx, ops.Op{Run: func(context.Context) error { <-release; return nil }}, vars.Write(rate))
	linalg.Fill(ctx, e, rate, 10) // as a restore does
	o.Step(ctx, e, "w", w, grad)
	require.NoError(t, o.SetLearningRate(100), "it does not block, though the engine is full")
	other := tensorOf(tensor.F32, 0)
	require.NoError(t, o.Update(ctx, "other", grad, other))
	require.Equal(t, []float64{-100}, valuesOf(other))
	close(release)
	o.Step(ctx, e, "w", w, grad)
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, []float64{-110}, valuesOf(w))

	require.NoError(t, o.SetLearningRate(1000))
	require.Equal(t, []float64{1000}, valuesOf(rate), "with nothing pending, a checkpoint has it at once")
	linalg.Fill(ctx, e, rate, -1)
	o.Step(ctx, e, "w", w, grad)
	require.ErrorContains(t, e.Close(ctx), "the state holds a wrong rate")
	require.NoError(t, o.SetLearningRate(5))
	require.Equal(t, []float64{5}, valuesOf(rate))
}
