package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

type storeRank = func(*engine.Engine, *collective.Group, *kvstore.Store)

// onStores runs rank on a store at each end.
func onStores(b *testing.B, ends []backend.Backend, cfg kvstore.Config, rank storeRank) {
	onStoresOf(b, ends, func() kvstore.Config { return cfg }, rank)
}

// onStoresOf is for settings of which each rank needs its own.
func onStoresOf(b *testing.B, ends []backend.Backend, settings func() kvstore.Config, rank storeRank) {
	var ranks sync.WaitGroup
	for _, end := range ends {
		ranks.Go(func() {
			cfg := settings()
			cfg.Group = collective.New(end)
			e, err := engine.New(engine.Config{})
			require.NoError(b, err)
			s, err := kvstore.New(ctx, e, cfg)
			require.NoError(b, err)
			rank(e, cfg.Group, s)
			assert.NoError(b, errors.Join(s.Close(ctx), e.Close(ctx), cfg.Group.Close()))
		})
	}
	ranks.Wait()
	b.ReportMetric(0, "ns/op")
}

func opened(b *testing.B, name string) []backend.Backend {
	ends := local.New(2)
	if name == "local" {
		return ends
	}
	if err := collective.Probe(name); err != nil {
		b.Skip(err)
	}
	var ranks sync.WaitGroup
	for r := range ends {
		ranks.Go(func() {
			var err error
			ends[r], err = backend.Reconnect(ctx, ends[r], []int{0, 1}, backend.Job{}, backend.Drivers()[name].Open)
			assert.NoError(b, err)
		})
	}
	ranks.Wait()
	return ends
}

// BenchmarkPushPull gives the time of a sync PushPull of 16 MiB on 2 ranks, over that of an all-reduce. With an updater, even
// one that does nothing, the data goes through the servers.
func BenchmarkPushPull(b *testing.B) {
	idle := kvstore.UpdaterFunc(func(context.Context, string, *tensor.Tensor, *tensor.Tensor) error { return nil })
	for _, name := range []string{"local", "shm", "tcp"} {
		b.Run("backend="+name, func(b *testing.B) { benchmarkPushPull(b, name, kvstore.Config{}) })
		b.Run("backend="+name+",updater", func(b *testing.B) { benchmarkPushPull(b, name, kvstore.Config{Updater: idle}) })
	}
}

func benchmarkPushPull(b *testing.B, backendName string, cfg kvstore.Config) {
	onStores(b, opened(b, backendName), cfg, func(e *engine.Engine, g *collective.Group, s *kvstore.Store) {
		src, dst := tensor.Wrap(slices.Repeat([]float32{1}, 4<<20)), tensor.New[float32](4<<20)
		s.Init(ctx, "w", src)
		var ratios, times []float64
		for range max(b.N, 31) {
			start := time.Now()
			s.PushPull(ctx, "w", dst, src)
			assert.NoError(b, errors.Join(e.Wait(ctx, dst), g.Barrier(ctx)))
			middle := time.Now()
			assert.NoError(b, g.AllReduce(ctx, dst.Buffer(), src.Buffer(), collective.Sum))
			ratios = append(ratios, float64(middle.Sub(start))/float64(time.Since(middle)))
			times = append(times, middle.Sub(start).Seconds()*1000)
		}
		if g.Rank() == 0 {
			b.ReportMetric(median(times), "ms")
			b.ReportMetric(median(ratios), "pushpull/allreduce")
		}
	})
}

// BenchmarkCompression gives the bytes of a plain push of 16 MiB, over those of a 2-bit one.
func BenchmarkCompression(b *testing.B) {
	sent := func(c kvstore.Compression, pushes int) float64 {
		var bytes atomic.Int64
		ends := local.New(2)
		onStores(b, []backend.Backend{ranktest.Metered(ends[0], &bytes), ranktest.Metered(ends[1], &bytes)}, kvstore.Config{Compression: c},
			func(_ *engine.Engine, _ *collective.Group, s *kvstore.Store) {
				x := tensor.New[float32](4 << 20)
				s.Init(ctx, "w", x)
				for range pushes {
					s.Push(ctx, "w", x)
				}
			})
		return float64(bytes.Load())
	}
	setUp := sent(kvstore.Compression{}, 0)
	b.ReportMetric((sent(kvstore.Compression{}, 2)-setUp)/(sent(kvstore.TwoBit(0.5), 2)-setUp), "plain/2bit")
}

// BenchmarkKeys gives the time of a PushPull of 32 bytes, on 2 ranks that go through all their keys and then wait.
func BenchmarkKeys(b *testing.B) {
	const calls = 500_000
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint("keys=", n), func(b *testing.B) {
			onStores(b, opened(b, "shm"), kvstore.Config{}, func(e *engine.Engine, g *collective.Group, s *kvstore.Store) {
				keys, values := make([]string, n), make([]*tensor.Tensor, n)
				for i := range values {
					keys[i], values[i] = strconv.Itoa(i), tensor.New[float32](8)
					s.Init(ctx, keys[i], values[i])
				}
				assert.NoError(b, s.Barrier(ctx))
				step := func() {
					for i, key := range keys {
						s.PushPull(ctx, key, values[i], values[i])
					}
					assert.NoError(b, e.WaitAll(ctx))
				}
				step()
				start := time.Now()
				for range calls / n {
					step()
				}
				if g.Rank() == 0 {
					b.ReportMetric(float64(time.Since(start))/calls, "ns/key")
				}
			})
		})
	}
}

func liveMiB() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}

// BenchmarkServerMemory gives the heap beyond the stored values, at its peak, while 4 workers push 256 MiB of keys.
func BenchmarkServerMemory(b *testing.B) {
	const keys, elements = 128, 1 << 19
	data := make([]float32, elements)
	before := liveMiB()
	onStores(b, local.New(5), kvstore.Config{Servers: 1}, func(e *engine.Engine, g *collective.Group, s *kvstore.Store) {
		for round := 0; round < 4 && s.IsWorker(); round++ {
			for key := range keys {
				if round == 0 {
					s.Init(ctx, strconv.Itoa(key), tensor.Wrap(data))
				}
				s.Push(ctx, strconv.Itoa(key), tensor.Wrap(data))
			}
		}
		peak := 0.0
		for g.Rank() == 0 && e.Stats().Pending > 0 {
			peak = max(peak, liveMiB()-before-keys*elements*4/(1<<20))
			b.ReportMetric(peak, "MiB-beyond-shard")
		}
	})
}
