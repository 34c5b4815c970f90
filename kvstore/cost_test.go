package kvstore_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

func TestGoroutinesGrowWithTheRanksAndNotTheirPairs(t *testing.T) {
	const ranks = 64
	cluster(t, ranks, kvstore.Config{Servers: 1, Updater: twice}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(0))
		w.Push(ctx, "w", filled(1))
		w.holds(ctx, "w", 2*(ranks-1))
		time.Sleep(time.Second)
		if w.g.Rank() == 0 {
			assert.Less(t, runtime.NumGoroutine(), 20*ranks)
		}
		assert.NoError(t, w.Barrier(ctx))
	})
}

func TestOpenRequestsHaveNoGoroutines(t *testing.T) {
	const keys = 2000
	slow := kvstore.UpdaterFunc(func(context.Context, string, *tensor.Tensor, *tensor.Tensor) error {
		time.Sleep(time.Second)
		if runtime.NumGoroutine() > 100+2*runtime.GOMAXPROCS(0) {
			return errors.New("there are too many goroutines")
		}
		return nil
	})
	cluster(t, 2, kvstore.Config{Updater: slow}, func(ctx context.Context, w worker) {
		for i := range keys {
			x := filled(0)
			w.Init(ctx, strconv.Itoa(i), x)
			w.PushPull(ctx, strconv.Itoa(i), x, x)
		}
		assert.NoError(t, w.e.WaitAll(ctx))
	})
}

func TestAUserSeesOnlyTheOpsOfItsCalls(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOROVOD_TIMELINE", filepath.Join(dir, "timeline.json"))
	for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.Async, kvstore.AllReduce} {
		cluster(t, 2, kvstore.Config{Mode: mode}, func(ctx context.Context, w worker) {
			profiler := trace.New(w.e, trace.Config{})
			profiler.Start()
			weights := filled(0, 2)
			w.Init(ctx, "w", filled(0, 2))
			for range 3 {
				w.PushPull(ctx, "w", weights, filled(1, 2))
			}
			assert.NoError(t, w.e.WaitAll(ctx))
			profiler.Stop()
			counts := map[string]int{}
			for _, op := range profiler.Trace().Events {
				counts[op.Name]++
			}
			assert.Equal(t, map[string]int{"init w": 1, "pushpull w": 3}, counts)
		})
	}
	written, err := os.ReadDir(dir)
	assert.NoError(t, err)
	assert.Empty(t, written)
}
