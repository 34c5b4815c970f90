package kvstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/vars"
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

// An optimizer's step lets the next write heal a gradient, and an op that both read and wrote it would count as that.
func TestAPushPullInPlaceDoesNotPushAGradientThatHasFailed(t *testing.T) {
	cluster(t, 1, kvstore.Config{}, func(ctx context.Context, w worker) {
		grad := filled(666)
		session, err := horovod.New(ctx, w.e, w.g, horovod.Config{})
		if !assert.NoError(t, err) {
			return
		}
		defer session.Close(ctx)
		sgd, sgdErr := optim.NewSGD(optim.Config{LearningRate: 1})
		optimizer, err := horovod.NewOptimizer(session, sgd, []horovod.Parameter{{Name: "w", Value: filled(1), Grad: grad}}, horovod.OptimizerConfig{})
		assert.NoError(t, errors.Join(sgdErr, err))
		w.Init(ctx, "w", filled(0))
		w.fail(ctx, grad)
		optimizer.Step(ctx)
		assert.ErrorIs(t, w.e.WaitAll(ctx), errBoom)

		w.PushPull(ctx, "w", grad, grad)
		assert.ErrorIs(t, w.e.Wait(ctx, grad), errBoom)
	})
}

func TestADestinationOfAnotherEngineFailsOnlyThePull(t *testing.T) {
	cluster(t, 2, kvstore.Config{}, func(ctx context.Context, w worker) {
		dst := filled(0)
		if w.g.Rank() == 0 {
			other, err := engine.New(engine.Config{Workers: 1})
			assert.NoError(t, err)
			defer other.Close(ctx)
			assert.NoError(t, other.Do(ctx, func(context.Context) error { return nil }, vars.Write(dst)))
		}
		w.Init(ctx, "w", filled(0))
		w.PushPull(ctx, "w", dst, filled(1))
		assert.Equal(t, w.g.Rank() == 0, w.e.WaitAll(ctx) != nil)
		w.holds(ctx, "w", 2)
	})
}
