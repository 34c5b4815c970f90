package kvstore_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// stoppable is the back end of a rank that can be stopped, as a process is by SIGSTOP. Its calls then wait for resumed.
type stoppable struct {
	backend.Backend
	stopped *atomic.Bool
	resumed chan struct{}
}

func (s stoppable) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	if s.stopped.Load() {
		<-s.resumed
	}
	return s.Backend.Exchange(ctx, sends, recvs)
}

func (s stoppable) Split(ctx context.Context, ranks []int) (_ backend.Backend, err error) {
	if s.Backend, err = s.Backend.Split(ctx, ranks); s.Backend == nil {
		return nil, err
	}
	return s, err
}

func TestAStoppedServerIsReported(t *testing.T) {
	const workers, servers = 2, 2
	dir := t.TempDir()
	type call = func(ctx context.Context, w worker) error
	pushPull := func(elements int) call {
		return func(ctx context.Context, w worker) error {
			for _, key := range []string{"a", "b"} { // one on each server
				x := filled(1, elements)
				w.Init(ctx, key, x)
				w.PushPull(ctx, key, x, x)
			}
			return w.e.WaitAll(ctx)
		}
	}
	for name, call := range map[string]call{
		"small keys": pushPull(1),
		"large keys": pushPull(100_000),
		"a command":  func(ctx context.Context, w worker) error { return w.StartProfiler(ctx) },
		"a save": func(ctx context.Context, w worker) error {
			_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
			return err
		},
		"a snapshot": func(ctx context.Context, w worker) error {
			_, err := w.Snapshot(ctx)
			return err
		},
	} {
		for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.Async} {
			for victim, want := range map[int]string{2: "rank 2", 3: "rank 3"} {
				t.Run(name+"/"+mode.String()+"/"+want, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						stop := stoppable{stopped: new(atomic.Bool), resumed: make(chan struct{})}
						var ranks, working sync.WaitGroup
						working.Add(workers)
						for rank, b := range local.New(workers + servers) {
							if rank == victim {
								stop.Backend = b
								b = stop
							}
							ranks.Go(func() {
								g := collective.New(b)
								defer g.Close()
								cfg := kvstore.Config{Mode: mode, Servers: servers, StallTimeout: time.Minute, Dir: dir}
								_ = runRank(t.Context(), t, g, cfg, func(ctx context.Context, w worker) {
									defer working.Done()
									time.Sleep(time.Hour) // An idle store is no stall.
									stop.stopped.Store(true)
									start := time.Now()
									err := call(ctx, w)
									assert.ErrorIs(t, err, horovod.ErrStalled)
									if name != "a snapshot" || w.g.Rank() == 0 { // The others wait for that one.
										assert.ErrorContains(t, err, want)
									}
									assert.InDelta(t, 1.25, time.Since(start).Minutes(), 0.25)
								})
							})
						}
						working.Wait()
						close(stop.resumed)
						ranks.Wait()
					})
				})
			}
		}
	}
}

func TestPullsAreAnsweredWhileUpdatersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f fixture
		ctx, f := start(t, kvstore.UpdaterFunc(func(ctx context.Context, _ string, _, stored *tensor.Tensor) (err error) {
			time.Sleep(time.Second)
			tensor.Data[float64](stored)[0], err = f.pull("constant")
			return err
		}))
		f.Init(ctx, "constant", scalar(7))
		keys := 2*runtime.GOMAXPROCS(0) + 10
		for i := range keys {
			f.Init(ctx, strconv.Itoa(i), scalar(0))
			f.Push(ctx, strconv.Itoa(i), scalar(1))
		}
		for i := range keys {
			f.want(strconv.Itoa(i), 7)
		}
	})
}

func TestASlowUpdaterIsNoStall(t *testing.T) {
	slow := kvstore.UpdaterFunc(func(ctx context.Context, key string, sum, stored *tensor.Tensor) error {
		time.Sleep(time.Hour)
		return twice(ctx, key, sum, stored)
	})
	cluster(t, 3, kvstore.Config{Servers: 1, Updater: slow, StallTimeout: time.Minute}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(0))
		w.Push(ctx, "w", filled(1))
		w.holds(ctx, "w", 4)
	})
}

func TestStallChecksCanBeTurnedOff(t *testing.T) {
	t.Setenv("HOROVOD_STALL_CHECK_DISABLE", "1")
	cluster(t, 2, kvstore.Config{}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(0))
		time.Sleep(time.Duration(w.g.Rank()) * time.Hour)
		w.Push(ctx, "w", filled(1))
		w.holds(ctx, "w", 2)
	})
}
