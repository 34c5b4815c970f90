package kvstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
)

var errUsersUnknownKey = errors.New("unknown key")

func TestAUserMayRegisterAnErrorWithTheTextOfOurs(t *testing.T) {
	collective.RegisterError(errUsersUnknownKey)
	travelled := backend.DecodeError(backend.EncodeError(errUsersUnknownKey))
	assert.ErrorIs(t, travelled, errUsersUnknownKey)
	assert.NotErrorIs(t, travelled, kvstore.ErrUnknownKey)
}

func TestAnAbortOverALossLeavesOnlyTheLostRankDead(t *testing.T) {
	cluster(t, 4, kvstore.Config{Mode: kvstore.Async}, func(ctx context.Context, w worker) {
		assert.NoError(w.t, w.Barrier(ctx))
		time.Sleep(time.Second)
		switch w.g.Rank() {
		case 3:
			assert.NoError(w.t, w.g.Close())
			return
		case 0:
			w.g.Abort(w.g.Recv(ctx, scalar(0).Buffer(), 3))
		}
		time.Sleep(time.Second)
		assert.Equal(w.t, []int{3}, w.DeadRanks(), "rank %d", w.g.Rank())
	})
}

func TestARoundAtDifferentStepsAppliesNothing(t *testing.T) {
	for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.AllReduce} {
		cluster(t, 2, kvstore.Config{Mode: mode, Updater: twice}, func(ctx context.Context, w worker) {
			w.Init(ctx, "w", filled(0, 1))
			out := filled(0, 1)
			w.Push(horovod.WithStep(ctx, w.g.Rank()), "w", filled(100, 1))
			w.Pull(ctx, "w", out)
			assert.ErrorContains(w.t, w.e.Wait(ctx, out), "rank 0 is at step 0, and rank 1 is at step 1")
			w.Push(horovod.WithStep(ctx, 2), "w", filled(1, 1))
			w.holds(ctx, "w", 4, 1)
		})
	}
}
