package horovod_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
)

func TestErrTellsAFailedStepFromAnEndedSession(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		x := floats(1)
		r.fail(ctx, x)
		r.AllReduce(ctx, "x", x, x, collective.Sum, nil)
		assert.Error(t, r.e.Wait(ctx, x))
		assert.NoError(t, r.Err())
		assert.NoError(t, r.g.Barrier(ctx))
		if r.Rank() == 1 {
			assert.NoError(t, r.Close(ctx))
			assert.ErrorIs(t, r.Err(), horovod.ErrClosed)
			return
		}
		synctest.Wait()
		assert.ErrorIs(t, r.Err(), collective.ErrRankLost)
	})
}
