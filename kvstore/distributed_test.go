package kvstore_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

var syncModes = []kvstore.Mode{kvstore.Sync, kvstore.AllReduce}

func TestAFailedPushFailsItsRoundOnEveryWorker(t *testing.T) {
	for _, mode := range syncModes {
		cluster(t, 3, kvstore.Config{Mode: mode, Updater: adding}, func(ctx context.Context, w worker) {
			w.Init(ctx, "w", scalar(0))
			for round, c := range []struct {
				text string
				push func()
			}{
				{`rank 1: op "load": boom`, func() { w.Push(ctx, "w", w.failed()) }},
				{`key "w" holds float64[1], not float32[1]`, func() { w.Push(ctx, "w", filled(1, 1)) }},
				{`key "w" has 1 rows, and none numbered 4`, func() { w.PushRows(ctx, "w", scalar(1), tensor.Wrap([]int32{4})) }},
				{"nil variable", func() { w.Push(ctx, "w", nil) }},
			} {
				if w.g.Rank() == 1 {
					c.push()
				} else {
					w.Push(ctx, "w", scalar(100))
				}
				w.wantError("w", c.text)
				w.Push(ctx, "w", scalar([]float64{1e16, -1e16, 1}[w.g.Rank()])) // 1 only in rank order
				w.want("w", float64(round+1))
			}

			w.Push(ctx, "w", scalar(-1))
			w.Push(ctx, "w", scalar(1))
			w.wantError("w", `key "w": the updater failed: negative`)
			w.Init(ctx, "w", tensor.New[float64](1+w.g.Rank()/2))
			_, err := w.pull("w")
			assert.Error(w.t, err)
			w.Init(ctx, "w", scalar(float64(7+w.g.Rank())))
			w.want("w", 7)
		})
	}
}

func TestARoundThatLacksAWorker(t *testing.T) {
	cluster(t, 3, kvstore.Config{StallTimeout: time.Minute}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", scalar(0))
		w.want("w", 0)
		time.Sleep(time.Duration(w.g.Rank()/2) * 90 * time.Second)
		w.Push(ctx, "w", scalar(100))
		w.wantError("w", "was missing for 1m0s on rank 2")
		w.Push(ctx, "w", scalar(1))
		w.want("w", 3)

		if w.g.Rank() != 0 { // rank 0 holds the key, and finishes first
			time.Sleep(time.Second)
			w.want("w", 3)
			w.Push(ctx, "w", scalar(1))
			w.wantError("w", "rank 0: rank lost")
			assert.Empty(w.t, w.DeadRanks())
		}
	})
}

func TestKeysAreSpreadByLoadAndALostServerFailsOnlyItsOwn(t *testing.T) {
	cluster(t, 3, kvstore.Config{Mode: kvstore.Async}, func(ctx context.Context, w worker) {
		sizes := []int{100, 10, 20, 15, 1_000_000} // on ranks 0, 1, 2, 1 and all
		for _, n := range sizes {
			w.Init(ctx, strconv.Itoa(n), filled(1, n))
		}
		assert.NoError(w.t, w.Barrier(ctx))
		if time.Sleep(time.Second); w.g.Rank() == 1 {
			assert.NoError(w.t, w.g.Close())
			return
		}
		time.Sleep(time.Second)
		assert.Equal(w.t, []int{1}, w.DeadRanks())
		for _, n := range sizes {
			x := filled(2, n)
			w.PushPull(ctx, strconv.Itoa(n), x, x)
			assert.Equal(w.t, n != 100 && n != 20, errors.Is(w.e.Wait(ctx, x), collective.ErrRankLost), n)
		}
	})
}

func TestRows(t *testing.T) {
	for _, mode := range syncModes {
		for _, width := range []int{2, 250_001} { // rows that straddle the servers, too
			cluster(t, 3, kvstore.Config{Mode: mode, Updater: twice}, func(ctx context.Context, w worker) {
				w.Init(ctx, "table", filled(1, 4, width))
				ids := [][]int64{{3, 1, 3}, {}, {1}}[w.g.Rank()]
				w.PushRows(ctx, "table", filled(float32(w.g.Rank()+1), len(ids), width), tensor.Wrap(ids))
				out := filled(9, 4, width)
				w.PullRows(ctx, "table", out, tensor.Wrap([]int32{3, 0, 1, 3}))
				assert.NoError(w.t, w.e.WaitAll(ctx))
				for row, want := range []float32{1, 9, 0, 5} {
					assert.Equal(w.t, []float32{want}, slices.Compact(tensor.Data[float32](out.Slice(row, row+1))))
				}
				w.PullRows(ctx, "table", out, tensor.Wrap([]int32{-1}))
				assert.ErrorContains(w.t, w.e.Wait(ctx, out), `key "table" has 4 rows, and none numbered -1`)
			})
		}
	}
}

func TestTheFirstPushOfAKeyMayBeOfRows(t *testing.T) {
	for range 20 {
		cluster(t, 2, kvstore.Config{Mode: kvstore.AllReduce}, func(ctx context.Context, w worker) {
			out := filled(0, 10_000, 16)
			w.Init(ctx, "table", out)
			assert.NoError(w.t, w.e.WaitAll(ctx))
			w.PushRows(ctx, "table", filled(1, 1, 16), tensor.Wrap([]int64{0}))
			w.Pull(ctx, "table", out)
			assert.NoError(w.t, w.e.WaitAll(ctx))
			assert.Equal(w.t, []float32{2, 0}, slices.Compact(tensor.Data[float32](out)))
		})
	}
}

func TestStalenessIsBounded(t *testing.T) {
	cluster(t, 2, kvstore.Config{Mode: kvstore.Async, MaxStaleness: 2, Updater: adding}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", scalar(0))
		assert.NoError(w.t, w.Barrier(ctx))
		start := time.Now()
		if w.g.Rank() == 1 {
			for _, x := range []*tensor.Tensor{scalar(1), w.failed()} {
				time.Sleep(time.Minute)
				w.Push(ctx, "w", x)
			}
			time.Sleep(time.Minute)
			return
		}
		for _, minutes := range []float64{0, 0, 1, 2, 3, 3} { // the last two go ahead because rank 1 has finished
			w.Push(ctx, "w", scalar(1))
			_, err := w.pull("w")
			assert.NoError(w.t, err)
			assert.Equal(w.t, minutes, time.Since(start).Minutes())
		}
	})
}

func TestAsyncHistoriesAreLinearizable(t *testing.T) {
	var clock atomic.Int64
	var mu sync.Mutex
	history := map[string][]porcupine.Operation{}
	keys := []string{"a", "b", "c"}
	cluster(t, 4, kvstore.Config{Mode: kvstore.Async, Updater: adding}, func(ctx context.Context, w worker) {
		for _, key := range keys {
			w.Init(ctx, key, scalar(0))
		}
		random := rand.New(rand.NewPCG(uint64(w.g.Rank()), 1))
		for range 200 {
			key, x := keys[random.IntN(len(keys))], scalar(float64(random.IntN(2)*random.IntN(1000)))
			op := porcupine.Operation{ClientId: w.g.Rank(), Input: tensor.Data[float64](x)[0], Call: clock.Add(1)}
			if op.Input == 0.0 {
				w.Pull(ctx, key, x)
			} else {
				w.Push(ctx, key, x)
			}
			assert.NoError(w.t, w.e.WaitAll(ctx))
			op.Output, op.Return = tensor.Data[float64](x)[0], clock.Add(1)
			mu.Lock()
			history[key] = append(history[key], op)
			mu.Unlock()
		}
	})
	counter := porcupine.Model{
		Init: func() any { return 0.0 },
		Step: func(state, input, output any) (bool, any) {
			return input != 0.0 || output == state, state.(float64) + input.(float64)
		},
	}
	for _, key := range keys {
		require.True(t, porcupine.CheckOperations(counter, history[key]), key)
	}
}

func TestCommands(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	var calls atomic.Int32
	cfg := kvstore.Config{Servers: 2, Dir: dir, Commands: map[string]func(context.Context, []byte) ([]byte, error){
		"echo":  func(_ context.Context, body []byte) ([]byte, error) { return body, nil },
		"flaky": func(context.Context, []byte) ([]byte, error) { return nil, []error{errBoom, nil}[calls.Add(1)%2] },
		"crash": func(context.Context, []byte) ([]byte, error) { panic("ouch") },
	}}
	cluster(t, 3, cfg, func(ctx context.Context, w worker) {
		long := bytes.Repeat([]byte("x"), 10_000)
		answers, err := w.Command(ctx, "echo", long)
		assert.NoError(t, err)
		assert.Equal(t, [][]byte{long, long}, answers)
		for name, want := range map[string]string{"flaky": `^rank [12]: boom$`, "crash": "rank 2: panic: ouch", "none": `rank 1: unknown command "none"`} {
			_, err := w.Command(ctx, name, nil)
			assert.Regexp(t, want, err)
		}
		assert.ErrorContains(t, w.SetLearningRate(ctx, 1), "no learning rate")

		assert.NoError(t, errors.Join(w.ConfigureProfiler(ctx, kvstore.ProfilerConfig{File: "p.json"}), w.StartProfiler(ctx)))
		w.Init(ctx, "w", scalar(0))
		for _, command := range []func(context.Context) error{w.ResumeProfiler, w.PauseProfiler, w.ResumeProfiler} {
			assert.NoError(t, command(ctx))
			w.Push(ctx, "w", scalar(1))
		}
		assert.NoError(t, w.StopProfiler(ctx))
		paths, err := w.DumpProfiler(ctx)
		assert.NoError(t, err)
		assert.Equal(t, []string{filepath.Join(dir, "p.rank1.json"), filepath.Join(dir, "p.rank2.json")}, paths)
		dump, err := os.ReadFile(paths[0])
		assert.NoError(t, err)
		assert.Equal(t, 2, strings.Count(string(dump), `"phase":"update"`))

		for _, escape := range []string{"../p.json", filepath.Join(outside, "p.json")} {
			assert.ErrorContains(t, w.ConfigureProfiler(ctx, kvstore.ProfilerConfig{File: escape}), "not a name within")
		}
		if os.Symlink(outside, filepath.Join(dir, "link")) == nil {
			assert.NoError(t, w.ConfigureProfiler(ctx, kvstore.ProfilerConfig{File: "link/p.json"}))
			_, err = w.DumpProfiler(ctx)
			assert.ErrorContains(t, err, "escapes")
		}
	})
}

func TestASnapshotGoesOnWithOtherServers(t *testing.T) {
	// train runs the given steps on two workers, from a snapshot if there is one, and returns the next.
	train := func(ranks int, from map[string]*tensor.Tensor, steps ...float32) (to map[string]*tensor.Tensor) {
		cluster(t, ranks, kvstore.Config{Updater: perRank, Servers: ranks - 2, Compression: kvstore.TwoBit(0.5)}, func(ctx context.Context, w worker) {
			for key, shape := range shapes {
				w.Init(ctx, key, filled(1, shape...))
			}
			assert.NoError(t, errors.Join(w.Restore(ctx, from), w.SetLearningRate(ctx, 0.25)))
			for _, g := range steps {
				for key, shape := range shapes {
					w.Push(ctx, key, filled(g*float32(1+w.g.Rank()), shape...))
				}
			}
			snapshot, err := w.Snapshot(ctx)
			if assert.NoError(t, errors.Join(err, w.e.WaitAll(ctx))); w.g.Rank() == 0 {
				to = snapshot
			}
		})
		return to
	}
	first := train(2, nil, 0.3)
	require.InDelta(t, 0.75, tensor.Data[float32](first["scalar"])[0], 1e-6, "one step of Adam at the new rate")
	unbroken, resumed := train(2, nil, 0.3, 0.3, -0.6), train(5, first, 0.3, -0.6)
	require.Len(t, unbroken, 5*len(shapes)+1, "each key's value, state and residuals, and the rate")
	for name, want := range unbroken {
		require.True(t, want.Like(resumed[name]) && bytes.Equal(want.Buffer().Bytes(), resumed[name].Buffer().Bytes()), name)
	}
}

func TestRanksThatDisagreeOnTheSettingsAllFail(t *testing.T) {
	for want, odd := range map[string]kvstore.Config{"and rank 1 Async mode": {Mode: kvstore.Async}, "at least one rank must work": {Servers: 2}} {
		require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
			assert.ErrorContains(t, runRank(ctx, t, g, []kvstore.Config{{}, odd}[g.Rank()], nil), want)
			return nil
		}))
	}
}
