package kvstore_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func TestNoCallHangsAtMaxPending(t *testing.T) {
	compression := kvstore.TwoBit(0.5)
	for _, c := range []struct {
		maxPending, keys int
		cfg              kvstore.Config
	}{
		{256, 1000, kvstore.Config{Compression: compression}},
		{1, 20, kvstore.Config{Compression: compression}},
		{1, 20, kvstore.Config{Compression: compression, Mode: kvstore.Async, MaxStaleness: 1}},
		{2, 20, kvstore.Config{Mode: kvstore.AllReduce}},
	} {
		c.cfg.Dir = t.TempDir()
		synctest.Test(t, func(t *testing.T) {
			require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
				e, err := engine.New(engine.Config{Workers: 1, MaxPending: c.maxPending})
				require.NoError(t, err)
				cfg := c.cfg
				cfg.Group = g
				s, err := kvstore.New(ctx, e, cfg)
				require.NoError(t, err)
				plain := map[string]*tensor.Tensor{}
				for i := range c.keys {
					key, x := strconv.Itoa(i), filled(0.75, 2)
					s.Init(ctx, key, x)
					s.PushPull(ctx, key, x, x)
					plain[key] = filled(1, 2)
				}
				snapshot, snapshotErr := s.Snapshot(ctx)
				if g.Rank() == 0 && cfg.Compression == compression {
					assert.Equal(t, []float32{0.25, 0.25, 0.25, 0.25}, tensor.Data[float32](snapshot["__kvstore__/residual/7"]))
				}
				_, saveErr := s.Save(ctx, kvstore.CheckpointInfo{}, 1)
				_, _, loadErr := s.LoadLatest(ctx)
				return errors.Join(snapshotErr, saveErr, loadErr, s.Restore(ctx, plain), s.Barrier(ctx), s.Close(ctx), e.Close(ctx))
			}))
		})
	}
}

// oddKeys look like the names that a snapshot has for other things, or cannot be names in a file.
var oddKeys = []string{
	"w", "", " ", "\x00", "\xff\xfe", "__metadata__", "__kvstore__/", "__kvstore__/mine", "__kvstore__/rate", "__kvstore__/loss_scale",
	"__kvstore__/state0/w", "__kvstore__/state7/other", "__kvstore__/master_remainder/w", "__kvstore__/residual/w", "__kvstore__/key/w",
	"__kvstore__/key/%zz", "../a/\"b\"\n", strings.Repeat("\xff", 4000),
}

func TestEveryKeySurvivesASnapshotAndACheckpoint(t *testing.T) {
	cfg := kvstore.Config{Updater: perRank, Compression: kvstore.TwoBit(0.5), Dir: t.TempDir()}
	step := func(ctx context.Context, w worker, grad float32) (snapshot map[string]*tensor.Tensor) {
		for _, key := range oddKeys {
			w.Push(ctx, key, filled(grad, 2))
		}
		snapshot, err := w.Snapshot(ctx)
		assert.NoError(t, errors.Join(err, w.e.WaitAll(ctx)))
		return snapshot
	}
	var saved, unbroken [2]map[string]*tensor.Tensor
	cluster(t, 2, cfg, func(ctx context.Context, w worker) {
		for i, key := range oddKeys {
			w.Init(ctx, key, filled(float32(i), 2))
		}
		saved[w.g.Rank()] = step(ctx, w, 0.75)
		_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
		assert.NoError(t, err)
		unbroken[w.g.Rank()] = step(ctx, w, 0.25)
	})
	require.Len(t, saved[0], 5*len(oddKeys), "each key's value, state and residuals")

	for _, resume := range []func(context.Context, worker) error{
		func(ctx context.Context, w worker) error { return w.Restore(ctx, saved[0]) },
		func(ctx context.Context, w worker) error { return loadLatest(ctx, w.fixture) },
	} {
		cluster(t, 2, cfg, func(ctx context.Context, w worker) {
			assert.NoError(t, resume(ctx, w))
			assertSameTensors(t, unbroken[w.g.Rank()], step(ctx, w, 0.25))
		})
	}
}

func TestWorkersWithDifferentKeysGetNoSnapshot(t *testing.T) {
	cluster(t, 2, kvstore.Config{}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(1, 2+w.g.Rank()))
		_, err := w.Snapshot(ctx)
		assert.ErrorIs(t, err, collective.ErrMismatch)
		w.Init(ctx, "w", filled(1, 2))
		_, err = w.Snapshot(ctx)
		assert.NoError(t, err)
	})
}

func TestASnapshotBesidePushesIsNeverTorn(t *testing.T) {
	for _, workers := range []int{1, 2} {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
		require.NoError(t, err)
		cluster(t, workers+1, kvstore.Config{Mode: kvstore.Async, Servers: 1, Updater: sgd}, func(ctx context.Context, w worker) {
			w.Init(ctx, "w", filled(0))
			var stop atomic.Bool
			var pusher sync.WaitGroup
			pusher.Go(func() {
				for x := filled(0); !stop.Load(); _ = w.e.Wait(ctx, x) {
					w.PushPull(ctx, "w", x, filled(-1)) // so the value counts the steps
				}
			})
			for range 200 {
				snapshot, err := w.Snapshot(ctx)
				if err != nil && workers > 1 {
					assert.ErrorContains(t, err, "no worker may push during a Snapshot")
				} else if assert.NoError(t, err) && w.g.Rank() == 0 {
					assert.EqualValues(t, tensor.Data[int64](snapshot[kvstore.StateName("w", 0)])[0], tensor.Data[float32](snapshot["w"])[0])
				}
			}
			stop.Store(true)
			pusher.Wait()
		})
	}
}
