package benchmarks

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

var (
	ctx     = context.Background()
	workers = runtime.GOMAXPROCS(0)
	empty   = ops.Op{Name: "empty", Run: func(context.Context) error { return nil }}
)

func eachScheduler(b *testing.B, run func(b *testing.B, s Scheduler)) {
	for _, s := range Schedulers() {
		b.Run("scheduler="+s.Name, func(b *testing.B) { run(b, s) })
	}
}

func BenchmarkStandard(b *testing.B) {
	for _, w := range Standard() {
		Benchmark(b, w, 0)
	}
}

func BenchmarkPatterns(b *testing.B) {
	const width, steps = 16, 100
	for _, w := range []Workload{FFT(width, steps), Tree(width, steps), AllToAll(width, steps), Nearest(width, steps, 5)} {
		Benchmark(b, w, 0)
	}
}

func BenchmarkWakeLatency(b *testing.B) {
	eachScheduler(b, func(b *testing.B, s Scheduler) {
		latency, err := WakeLatency(s, workers, b.N)
		require.NoError(b, err)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(latency.P50), "p50-ns")
		b.ReportMetric(float64(latency.P99), "p99-ns")
	})
}

func BenchmarkMETG(b *testing.B) {
	eachScheduler(b, func(b *testing.B, s Scheduler) {
		curve, err := MeasureCurve(s, Stencil(), workers, Work{})
		require.NoError(b, err)
		b.ReportMetric(0, "ns/op")
		for unit, efficiency := range map[string]float64{"METG-ns": 0.8, "METG50-ns": 0.5} {
			if metg, err := curve.METGAt(efficiency); err == nil {
				b.ReportMetric(float64(metg), unit)
			}
		}
	})
}

// onEngine times push and the wait for what it has pushed.
func onEngine(b *testing.B, cfg engine.Config, push func(e *engine.Engine)) {
	e, err := engine.New(cfg)
	require.NoError(b, err)
	b.ReportAllocs()
	b.ResetTimer()
	push(e)
	require.NoError(b, e.WaitAll(ctx))
	b.StopTimer()
	require.NoError(b, e.Close(ctx))
}

func pushRound(e *engine.Engine, n int, op ops.Op) {
	v := make([]vars.Var, 1024)
	for i := range n {
		e.Push(ctx, op, vars.Write(&v[i%len(v)]))
	}
}

func BenchmarkTripOnAVariable(b *testing.B) {
	onEngine(b, engine.Config{}, func(e *engine.Engine) {
		v := vars.New("v")
		for range b.N {
			e.Push(ctx, empty, vars.Write(v))
			if err := e.Wait(ctx, v); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkAsync(b *testing.B) {
	b.Run("done=inline", func(b *testing.B) {
		onEngine(b, engine.Config{}, func(e *engine.Engine) {
			pushRound(e, b.N, ops.Op{Async: func(_ context.Context, done callback.Done) { done(nil) }})
		})
	})
	b.Run("done=elsewhere", func(b *testing.B) {
		device := make(chan callback.Done, 1024)
		defer close(device)
		go func() {
			for done := range device {
				done(nil)
			}
		}()
		onEngine(b, engine.Config{}, func(e *engine.Engine) {
			pushRound(e, b.N, ops.Op{Async: func(_ context.Context, done callback.Done) { device <- done }})
		})
	})
}

func BenchmarkMixedPriorities(b *testing.B) {
	onEngine(b, engine.Config{}, func(e *engine.Engine) {
		v, op := make([]vars.Var, 1024), empty
		for i := range b.N {
			op.Priority = i%5 - 2
			e.Push(ctx, op, vars.Write(&v[i%len(v)]))
		}
	})
}

func BenchmarkManyPushers(b *testing.B) {
	for _, pushers := range []int{2, 16, 256} {
		b.Run(fmt.Sprint("pushers=", pushers), func(b *testing.B) {
			onEngine(b, engine.Config{}, func(e *engine.Engine) {
				var all sync.WaitGroup
				for p := range pushers {
					all.Go(func() { pushRound(e, (b.N+p)/pushers, empty) })
				}
				all.Wait()
			})
		})
	}
}

func BenchmarkFailedChain(b *testing.B) {
	onEngine(b, engine.Config{}, func(e *engine.Engine) {
		v := vars.New("v")
		e.Push(ctx, ops.Op{Invalid: io.EOF}, vars.Write(v))
		for range b.N {
			e.Push(ctx, empty, vars.Write(v))
		}
		require.ErrorIs(b, e.Wait(ctx, v), io.EOF)
	})
}

func BenchmarkObserved(b *testing.B) {
	onEngine(b, engine.Config{}, func(e *engine.Engine) {
		defer e.Observe(func(engine.Event) {})()
		pushRound(e, b.N, empty)
	})
}

// BenchmarkAccesses shows that the cost of an op is linear in its accesses.
func BenchmarkAccesses(b *testing.B) {
	for _, n := range []int{10, 100, 1000, 10_000} {
		b.Run(fmt.Sprint("accesses=", n), func(b *testing.B) {
			v, access := make([]vars.Var, n), [2][]vars.Access{}
			for i := range v {
				access[i%2], access[1-i%2] = append(access[i%2], vars.Read(&v[i])), append(access[1-i%2], vars.Write(&v[i]))
			}
			onEngine(b, engine.Config{}, func(e *engine.Engine) {
				for i := range b.N {
					e.Push(ctx, empty, access[i%2]...)
				}
			})
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/access")
		})
	}
}

// BenchmarkGrowth gives the cost per op in a run of 20 million, over that in runs of 200 thousand.
func BenchmarkGrowth(b *testing.B) {
	for _, w := range Standard()[:5] {
		b.Run(w.Name, func(b *testing.B) {
			cost := func(n int) float64 {
				result, err := Measure(Engine(engine.Config{}), w, workers, n)
				require.NoError(b, err)
				return result.NsPerOp
			}
			// The short runs surround the long one and add up to as many ops, so that both meet the same noise.
			var short, long float64
			for i := range 100 {
				if short += cost(200_000) / 100; i == 50 {
					long = cost(20_000_000)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(long/short, "long/short")
		})
	}
}

// BenchmarkPendingMemory gives the heap taken by each op that waits, with four accesses.
func BenchmarkPendingMemory(b *testing.B) {
	const n = 500_000
	onEngine(b, engine.Config{MaxPending: -1}, func(e *engine.Engine) {
		var v [4]vars.Var
		require.NoError(b, e.Do(ctx, func(ctx context.Context) error {
			before := liveHeap()
			for range n {
				e.Push(ctx, empty, vars.Read(&v[0]), vars.Read(&v[1]), vars.Read(&v[2]), vars.Write(&v[3]))
			}
			b.ReportMetric((liveHeap()-before)/n, "B/pending-op")
			return nil
		}, vars.Write(&v[0])))
	})
	b.ReportMetric(0, "ns/op")
}
