package kvstore_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

func loadLatest(ctx context.Context, f fixture) error {
	_, damaged, err := f.LoadLatest(ctx)
	return errors.Join(append(damaged, err)...)
}

func assertSameTensors(t *testing.T, want, got map[string]*tensor.Tensor) {
	t.Helper()
	if !assert.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))) {
		return
	}
	for name, x := range want {
		assert.True(t, x.Like(got[name]) && bytes.Equal(x.Buffer().Bytes(), got[name].Buffer().Bytes()), "%q differs", name)
	}
}

func TestACheckpointGoesOnWithOtherServers(t *testing.T) {
	const workers = 2
	// train starts the keys or loads them, takes steps, saves, and returns a snapshot.
	train := func(cfg kvstore.Config, loads bool, steps ...float32) map[string]*tensor.Tensor {
		var snapshots [workers]map[string]*tensor.Tensor
		cfg.Updater = perRank
		cluster(t, workers+cfg.Servers, cfg, func(ctx context.Context, w worker) {
			if loads {
				assert.NoError(t, loadLatest(ctx, w.fixture))
			} else {
				for key, shape := range shapes {
					w.Init(ctx, key, filled(1, shape...))
				}
				assert.NoError(t, w.SetLearningRate(ctx, 0.25))
			}
			for _, g := range steps {
				for key, shape := range shapes {
					w.Push(ctx, key, filled(g*float32(1+w.g.Rank()), shape...))
				}
			}
			_, saveErr := w.Save(ctx, kvstore.CheckpointInfo{Iteration: len(steps)}, 1)
			snapshot, err := w.Snapshot(ctx)
			assert.NoError(t, errors.Join(saveErr, err, w.e.WaitAll(ctx)))
			snapshots[w.g.Rank()] = snapshot
		})
		return snapshots[0]
	}
	unbroken := train(kvstore.Config{Dir: t.TempDir()}, false, 0.3, 0.3, -0.6)
	for _, c := range []struct{ from, to kvstore.Config }{
		{kvstore.Config{Servers: 3}, kvstore.Config{Mode: kvstore.AllReduce}},
		{kvstore.Config{Mode: kvstore.AllReduce}, kvstore.Config{}},
		{kvstore.Config{}, kvstore.Config{Servers: 3}},
	} {
		dir := t.TempDir()
		c.from.Dir, c.to.Dir = dir, dir
		snapshot := train(c.from, false, 0.3)
		whole, _, err := modelstore.Latest(dir)
		require.NoError(t, err)
		assertSameTensors(t, snapshot, whole.Tensors)
		assertSameTensors(t, unbroken, train(c.to, true, 0.3, -0.6))
	}
}

func TestACheckpointHasTheCallsBeforeItAndNoOthers(t *testing.T) {
	const rounds = 30
	dir := t.TempDir()
	for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.Async} {
		cluster(t, 3, kvstore.Config{Mode: mode, Servers: 1, Updater: twice, Dir: dir}, func(ctx context.Context, w worker) {
			w.Init(ctx, "a", filled(0, 5000))
			w.Init(ctx, "b", filled(0))
			for round := range rounds {
				w.Push(ctx, "a", filled(1, 5000))
				w.Push(ctx, "b", filled(1))
				if round == 9 {
					_, err := w.Save(ctx, kvstore.CheckpointInfo{Iteration: round, Metadata: map[string]string{"mode": mode.String()}}, 1)
					assert.NoError(t, err)
				}
			}
			c, _, err := w.LoadLatest(ctx)
			assert.NoError(t, err)
			assert.Equal(t, kvstore.CheckpointInfo{Iteration: 9, Metadata: map[string]string{"mode": mode.String()}}, c)
			w.holds(ctx, "a", 10*2*2, 5000)
			w.holds(ctx, "b", 10*2*2)
		})
	}
}

// Worker 0 pushes only rows, and so has never had a residual.
func TestACheckpointKeepsEachResidualWithItsWorker(t *testing.T) {
	cluster(t, 2, kvstore.Config{Compression: kvstore.TwoBit(2), Dir: t.TempDir()}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(0, 1))
		if w.g.Rank() == 0 {
			w.PushRows(ctx, "w", filled(0, 1), tensor.Wrap([]int32{0}))
		} else {
			w.Push(ctx, "w", filled(1, 1))
		}
		_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
		assert.NoError(w.t, err)
		_, _, err = w.LoadLatest(ctx)
		assert.NoError(w.t, err)
		snapshot, err := w.Snapshot(ctx)
		if assert.NoError(w.t, err) && w.g.Rank() == 0 {
			assert.Equal(w.t, []float32{0, 1}, tensor.Data[float32](snapshot["__kvstore__/residual/w"]))
		}
	})
}

func TestASaveThatCannotSucceedFailsOnAllWorkersAndWritesNothing(t *testing.T) {
	dir := t.TempDir()
	cluster(t, 3, kvstore.Config{Servers: 1, Updater: adding, Dir: dir}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", scalar(1))
		_, _, err := w.LoadLatest(ctx)
		assert.ErrorIs(t, err, modelstore.ErrNoCheckpoint)
		_, err = w.Save(ctx, kvstore.CheckpointInfo{Iteration: w.g.Rank()}, 1)
		assert.ErrorIs(t, err, collective.ErrMismatch)

		ended, cancel := context.WithCancel(ctx)
		if w.g.Rank() == 1 {
			cancel()
		}
		_, err = w.Save(ended, kvstore.CheckpointInfo{}, 1)
		assert.ErrorContains(t, err, "context canceled")
		cancel()

		w.want("w", 1)
		w.Push(ctx, "w", scalar(-1))
		_, err = w.Save(ctx, kvstore.CheckpointInfo{}, 1)
		assert.ErrorContains(t, err, `key "w": the updater failed: negative`)
	})
	written, _, err := modelstore.Latest(dir)
	require.NoError(t, err)
	require.Nil(t, written)

	ctx, f := start(t, nil)
	_, err = f.Save(ctx, kvstore.CheckpointInfo{}, 1)
	require.ErrorContains(t, err, "no Config.Dir")
}

func TestASaveBesideACloseThatGivesUpWritesNothing(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		ctx, e := t.Context(), testutil.Engine(t, engine.Config{})
		s, err := kvstore.New(ctx, e, kvstore.Config{Dir: dir})
		require.NoError(t, err)
		late := filled(2)
		release := replaytest.Hold(ctx, e, late)
		s.Init(ctx, "a", filled(1))
		s.Init(ctx, "b", filled(1))
		s.Push(ctx, "a", filled(2))
		s.Push(ctx, "b", late)
		var saver sync.WaitGroup
		saver.Go(func() {
			_, err := s.Save(ctx, kvstore.CheckpointInfo{}, 1)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		synctest.Wait()
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.Error(t, s.Close(short))
		release()
		saver.Wait()
		assert.Error(t, e.WaitAll(ctx))
	})
	written, _, err := modelstore.Latest(dir)
	require.NoError(t, err)
	require.Nil(t, written)
}

// withStateHook is an optimizer that calls a function whenever its state is asked for.
type withStateHook struct {
	*optim.Optimizer
	hook func()
}

func (u withStateHook) State(key string, weights *tensor.Tensor) ([]*tensor.Tensor, error) {
	u.hook()
	return u.Optimizer.State(key, weights)
}

func TestASlowSaveIsNoStall(t *testing.T) {
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
	require.NoError(t, err)
	slow := withStateHook{sgd, func() { time.Sleep(time.Hour) }}
	cluster(t, 3, kvstore.Config{Servers: 1, Updater: slow, StallTimeout: time.Minute, Dir: t.TempDir()}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(1))
		_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
		assert.NoError(t, errors.Join(err, loadLatest(ctx, w.fixture)))
	})
}

func TestSavesAndLoadsOfSeveralGoroutinesDoNotMix(t *testing.T) {
	ctx, e := t.Context(), testutil.Engine(t, engine.Config{})
	s, err := kvstore.New(ctx, e, kvstore.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	restore := func(x float32) {
		all := map[string]*tensor.Tensor{}
		for i := range 100 {
			all[strconv.Itoa(i)] = filled(x)
		}
		assert.NoError(t, s.Restore(ctx, all))
	}
	restore(-1)
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for range 5 {
				restore(float32(caller))
				_, err := s.Save(ctx, kvstore.CheckpointInfo{}, 1)
				assert.NoError(t, errors.Join(err, loadLatest(ctx, fixture{s, t, e})))
				snapshot, err := s.Snapshot(ctx)
				if assert.NoError(t, err) {
					assert.Equal(t, snapshot["0"].Buffer(), snapshot["99"].Buffer())
				}
			}
		})
	}
	callers.Wait()
}

func TestASaveThatTimesOutBeforeItsTurnHoldsUpNoLoad(t *testing.T) {
	cluster(t, 2, kvstore.Config{Dir: t.TempDir()}, func(ctx context.Context, w worker) {
		save := func(ctx context.Context) error {
			_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
			return err
		}
		w.Init(ctx, "w", filled(7))
		assert.NoError(t, save(ctx))
		if w.g.Rank() == 0 {
			time.AfterFunc(time.Second, func() {
				short, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				assert.ErrorIs(t, save(short), context.DeadlineExceeded)
			})
		} else {
			time.Sleep(time.Minute)
		}
		assert.NoError(t, loadLatest(ctx, w.fixture))
		if w.g.Rank() == 1 {
			assert.ErrorIs(t, save(ctx), context.DeadlineExceeded)
		}
		w.holds(ctx, "w", 7)
	})
}

func TestLoadLatestPassesOverADamagedShard(t *testing.T) {
	dir := t.TempDir()
	cluster(t, 2, kvstore.Config{Dir: dir}, func(ctx context.Context, w worker) {
		for iteration := 1; iteration <= 2; iteration++ {
			w.Init(ctx, "w", filled(float32(iteration), 1_000_000))
			_, err := w.Save(ctx, kvstore.CheckpointInfo{Iteration: iteration}, 2)
			assert.NoError(t, err)
		}
		if w.g.Rank() == 0 {
			shards, err := filepath.Glob(filepath.Join(dir, "*00000002*", "*1.safetensors"))
			assert.NoError(t, errors.Join(err, os.Truncate(shards[0], 1000)))
		}
		c, damaged, err := w.LoadLatest(ctx)
		assert.NoError(t, err)
		assert.Len(t, damaged, 1)
		assert.Equal(t, 1, c.Iteration)
		w.holds(ctx, "w", 1, 1_000_000)
	})
}

// goldenSteps is what two workers have done before they saved testdata/checkpoint, which may not be written again.
func goldenSteps(ctx context.Context, w worker) {
	assert.NoError(w.t, w.SetLearningRate(ctx, 0.25))
	for _, key := range []string{"w", "__kvstore__/rate", "\xff"} {
		w.Init(ctx, key, filled(1, 2, 2))
		w.Push(ctx, key, filled(0.75+float32(w.g.Rank()), 2, 2))
	}
}

func TestTheGoldenCheckpointLoads(t *testing.T) {
	var snapshots [2][2]map[string]*tensor.Tensor
	for i, prepare := range []body{goldenSteps, func(ctx context.Context, w worker) { assert.NoError(t, loadLatest(ctx, w.fixture)) }} {
		cluster(t, 2, kvstore.Config{Updater: perRank, Compression: kvstore.TwoBit(0.5), Dir: "testdata/checkpoint"}, func(ctx context.Context, w worker) {
			prepare(ctx, w)
			var err error
			snapshots[i][w.g.Rank()], err = w.Snapshot(ctx)
			assert.NoError(t, err)
		})
	}
	require.Len(t, snapshots[1][0], 3*5+1, "each key's value, state and residuals, and the rate")
	assertSameTensors(t, snapshots[0][0], snapshots[1][0])
}

func TestLoadLatestOpensASnapshotOfTheFirstRelease(t *testing.T) {
	const dir = "modelstore/testdata/v1-adam"
	saved, _, err := modelstore.Latest(dir)
	require.NoError(t, err)
	cluster(t, 3, kvstore.Config{Updater: perRank, Servers: 2, Dir: dir}, func(ctx context.Context, w worker) {
		assert.NoError(t, loadLatest(ctx, w.fixture))
		snapshot, err := w.Snapshot(ctx)
		assert.NoError(t, err)
		assertSameTensors(t, saved.Tensors, snapshot)
	})
}
