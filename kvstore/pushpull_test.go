package kvstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/linalg"
)

// Worker 0's first push reads x until worker 1 has its answer for "b", which needs worker 0's push of that.
func TestThePushOfAPushPullDoesNotWaitForReadersOfItsDestination(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		cluster(t, 2, kvstore.Config{}, func(ctx context.Context, w worker) {
			x, grad := filled(1), filled(1)
			if inPlace {
				grad = x
			}
			w.Init(ctx, "a", filled(0))
			w.Init(ctx, "b", filled(0))
			if w.g.Rank() == 0 {
				w.Push(ctx, "a", x)
			}
			w.PushPull(ctx, "b", x, grad)
			if w.g.Rank() == 1 {
				w.Push(ctx, "a", x)
			}
			w.holds(ctx, "a", 1+2)
		})
	}
}

func TestAPushPullThatIsHeldBackLetsGoOfItsSource(t *testing.T) {
	cluster(t, 2, kvstore.Config{Mode: kvstore.Async, MaxStaleness: 1}, func(ctx context.Context, w worker) {
		weights, grad := filled(0), filled(1)
		w.Init(ctx, "w", weights)
		if w.g.Rank() == 1 {
			time.Sleep(time.Hour)
			return
		}
		start := time.Now()
		w.PushPull(ctx, "w", weights, grad)
		w.PushPull(ctx, "w", weights, grad)
		linalg.Fill(ctx, w.e, grad, 2)
		w.has(ctx, grad, 2)
		assert.Zero(t, time.Since(start))
	})
}

func TestAPushPullOfAKeyThatOneWorkerMisspells(t *testing.T) {
	cluster(t, 2, kvstore.Config{}, func(ctx context.Context, w worker) {
		if w.g.Rank() == 0 {
			time.Sleep(time.Hour)
			return
		}
		x := filled(1)
		w.PushPull(ctx, "typo", x, x)
		assert.ErrorIs(t, w.e.Wait(ctx, x), kvstore.ErrUnknownKey)
	})
}
