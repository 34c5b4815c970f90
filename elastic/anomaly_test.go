package elastic_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestAnAnomalySkipsTheStepOnAllRanksAndCostsNoneItsState(t *testing.T) {
	j := newJob(t, 2, 2)
	j.engine.DetectAnomalies = true
	ranks := j.newRanks(2)
	for _, r := range ranks {
		w, grad := tensor.New[float32](1), tensor.New[float32](1)
		r.cfg.State = map[string]*tensor.Tensor{"w": w, "mask": tensor.Wrap([]float64{math.Inf(-1)})}
		r.start(func(ctx context.Context, v *elastic.View) error {
			step := func(value, rate float64) error {
				linalg.Fill(ctx, r.engine, grad, value)
				return r.engine.Wait(ctx, v.Commit(ctx, func(p ops.Pusher) { linalg.Axpy(ctx, p, w, rate, grad) }, grad), w)
			}
			err := step(math.Log(float64(1-v.Rank())), 1)
			assert.ErrorIs(t, err, elastic.ErrSkipped)
			assert.ErrorIs(t, err, vars.ErrNotFinite)
			assert.ErrorContains(t, err, `rank 1: op "fill"`)
			assert.NoError(t, step(1, 1))
			assert.Equal(t, []float32{1}, tensor.Data[float32](w))

			assert.NoError(t, step(3e38, 2), "a step that has been decided stands")
			linalg.Copy(ctx, r.engine, grad, w)
			assert.Regexp(t, `last written by op "axpy" at .*/anomaly_test.go:\d+`, r.engine.Wait(ctx, grad))
			return nil
		})
	}
	for _, r := range ranks {
		require.NoError(t, r.wait())
		assert.Len(t, r.views, 1)
	}
}
