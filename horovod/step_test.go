package horovod_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
)

func TestARankThatSkipsACallIsFoundAtThatStep(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for step := range 20 {
			r.want(ctx, t, r.sum(horovod.WithStep(ctx, step), "loss", 1), 6)
		}
		step := 20
		if r.Rank() == 2 {
			step++
		}
		err := r.e.Wait(ctx, r.sum(horovod.WithStep(ctx, step), "loss", 1))
		assert.ErrorIs(t, err, collective.ErrMismatch)
		assert.ErrorContains(t, err, "rank 0 is at step 20, and rank 2 is at step 21")
		r.want(ctx, t, r.sum(horovod.WithStep(ctx, -1), "loss", 1), 6)
	})
}

func TestARankThatGivesNoStepIsNotCompared(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for without := range 3 {
			stepCtx := ctx
			if r.Rank() != without {
				stepCtx = horovod.WithStep(ctx, 7)
			}
			r.want(ctx, t, r.sum(stepCtx, "x", 1), 6)
		}
	})
}

func TestAReplayHasTheStepOfItsOwnContext(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		x, sum := floats(1), floats(0)
		replay := replaytest.Record(t, r.e, func(ctx context.Context) { r.AllReduce(ctx, "x", sum, x, collective.Sum) })
		replay(horovod.WithStep(ctx, 1))
		r.want(ctx, t, sum, 2)
		replay(horovod.WithStep(ctx, 2+r.Rank()))
		assert.ErrorContains(t, r.e.Wait(ctx, sum), "rank 0 is at step 2, and rank 1 is at step 3")
	})
}

func TestAnUpdateAtDifferentStepsChangesNoWeight(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
		require.NoError(t, err)
		w, grad := floats(10), floats(0)
		o, err := horovod.NewOptimizer(r.Session, sgd, []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}, horovod.OptimizerConfig{})
		require.NoError(t, err)

		linalg.Fill(ctx, r.e, grad, 1)
		o.Step(horovod.WithStep(ctx, r.Rank()))
		assert.ErrorContains(t, o.Wait(ctx), "rank 0 is at step 0, and rank 1 is at step 1")
		linalg.Fill(ctx, r.e, grad, 1)
		o.Step(horovod.WithStep(ctx, 2))
		assert.NoError(t, o.Wait(ctx))
		r.want(ctx, t, w, 8)
	})
}

func TestThePassesThatAJoinFlushesHaveNoStep(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
		require.NoError(t, err)
		w, grad := floats(10), floats(0)
		o, err := horovod.NewOptimizer(r.Session, sgd, []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}, horovod.OptimizerConfig{Passes: 3})
		require.NoError(t, err)

		stepCtx := ctx
		for step := range 1 + 2*r.Rank() {
			stepCtx = horovod.WithStep(ctx, step)
			linalg.Fill(stepCtx, r.e, grad, 1)
			o.Step(stepCtx)
		}
		_, err = r.Join(stepCtx)
		assert.NoError(t, err)
		assert.NoError(t, o.Wait(ctx))
		r.want(ctx, t, w, 6)
	})
}
