package kvstore_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/vars"
)

func TestAnomaliesEndAlikeOnAllWorkers(t *testing.T) {
	for _, allDetect := range []bool{true, false} {
		require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
			e, err := engine.New(engine.Config{DetectAnomalies: allDetect || g.Rank() == 1})
			if err != nil {
				return err
			}
			defer e.Close(ctx)
			s, err := kvstore.New(ctx, e, kvstore.Config{Group: g})
			if err != nil {
				return err
			}
			grad, sum := filled(0, 1), filled(0, 1)
			s.Init(ctx, "g", grad)
			for _, store := range []*kvstore.Store{s, s.WithKeepOnFailure()} {
				round := func(value float64) error {
					linalg.Fill(ctx, e, grad, value)
					store.PushPull(ctx, "g", sum, grad)
					return e.Wait(ctx, sum)
				}
				if err := round(3e38); !allDetect {
					assert.NoError(t, err, "only one worker would fail")
				} else if assert.ErrorIs(t, err, vars.ErrNotFinite) {
					assert.Regexp(t, `^op "(push)?pull g" \(.*/anomaly_test.go:\d+\): wrote `, err.Error())
				}
				assert.NoError(t, round(1))
			}

			linalg.Fill(ctx, e, grad, -math.Log(float64(1-g.Rank())))
			s.PushPull(ctx, "g", sum, grad)
			err = e.Wait(ctx, sum)
			assert.ErrorIs(t, err, vars.ErrNotFinite)
			assert.ErrorContains(t, err, `rank 1: op "fill"`)
			return s.Close(ctx)
		}))
	}
}
