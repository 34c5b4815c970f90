package jobstatus

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

func TestAReceiveThatIsPushedAheadNeitherHidesNorMakesAHang(t *testing.T) {
	for _, isStuck := range []bool{true, false} {
		j := surveyHang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
			x, result, rank := tensor.New[float32](1), tensor.New[float32](1), r.Group.Rank()
			if rank > 0 {
				r.Session.Recv(ctx, "result", result, 0)
			}
			r.Session.AllReduce(ctx, "x", x, x, collective.Sum)
			if rank == 2 || !isStuck { // If all are here, it is only a long step.
				<-release
			}
			r.Session.AllReduce(ctx, "x", x, x, collective.Sum)
			for peer := 1; rank == 0 && peer < 3; peer++ {
				r.Session.Send(ctx, "result", x, peer)
			}
			return r.Engine.Wait(ctx, x, result)
		})
		assert.Equal(t, isStuck, j.Hung)
		if isStuck {
			assert.Equal(t, []int{2}, j.Awaited)
			assert.Contains(t, textOf(t, j), "it is in its own code, or waits for result from rank 0 (pushed ahead)")
		}
	}
}

func TestAReceiveThatIsPushedAheadIsAHangAfterAMinuteOfNothing(t *testing.T) {
	sender, receiver := waiting(0, 2, ""), waiting(1, 2, "x from rank 0 (pushed ahead)")
	sender.Status.Statuses[0].Waits = nil
	assert.Equal(t, []int{0}, newJob([]Process{sender, receiver}).Awaited)
}

func TestAnUpdaterThatHangsIsNamed(t *testing.T) {
	for servers, server := range []int{0, 2} {
		j := surveyHang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
			updater := kvstore.UpdaterFunc(func(context.Context, string, *tensor.Tensor, *tensor.Tensor) error {
				<-release
				return nil
			})
			store, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group, Servers: servers, Updater: updater})
			if err != nil {
				return err
			}
			if w := tensor.New[float32](1); store.IsWorker() {
				store.Init(ctx, "w", w)
				store.PushPull(ctx, "w", w, w)
				assert.NoError(t, r.Engine.Wait(ctx, w))
			}
			assert.Empty(t, store.Status().Waits)
			return store.Close(ctx)
		})
		assert.Equal(t, []int{server}, j.Awaited)
		assert.Contains(t, textOf(t, j), `its server has been running the updater of key w for 5s`)
	}
}

func TestARankThatHasClosedInGoodOrderFailsNobody(t *testing.T) {
	j := surveyHang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		store, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group, Mode: kvstore.Async})
		if err != nil {
			return err
		}
		store.Init(ctx, "w", tensor.New[float32](1))
		assert.NoError(t, r.Engine.WaitAll(ctx))
		if r.Group.Rank() != 1 {
			<-release
		}
		assert.NoError(t, r.Session.Close(ctx))
		return store.Close(ctx)
	})
	assert.False(t, j.Hung)
	assert.NotContains(t, textOf(t, j), "failed")
}

func TestAWorkerThatHasFinishedIsNotBlamedBesideOneThatLags(t *testing.T) {
	server, finished, laggard := waiting(0, 3, "the workers' requests"), waiting(1, 3, ""), waiting(2, 3, "")
	server.Status.Statuses[0].Waits = []live.Wait{{
		Name: "the workers' requests", Phase: live.PhaseWaiting, Since: now.Add(-time.Minute), Ranks: []live.RankRange{{From: 0, To: 2}},
	}}
	finished.Status.Statuses[0] = live.Status{Kind: live.KindStore, State: live.StateClosing, Rank: 1, Size: 3}
	laggard.Status.Statuses[0].Waits = nil
	assert.Equal(t, []int{2}, newJob([]Process{server, finished, laggard}).Awaited)
}
