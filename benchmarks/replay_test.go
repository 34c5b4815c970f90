package benchmarks

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
)

const (
	opsInRun = 200_000
	stepOps  = 500
)

// eachGraph runs a benchmark for each of the five throughput workloads, cut or repeated to n ops.
func eachGraph(b *testing.B, n int, run func(b *testing.B, w Workload)) {
	for _, w := range Standard()[:5] {
		b.Run(w.Name, func(b *testing.B) {
			w.Ops = grain.Cycle(w.Ops, n)
			run(b, w)
		})
	}
}

// benchmarkReplays records w once and warms it up. Each iteration then replays opsInRun ops and waits for them, so a
// profile holds little else. It reports and returns the time of one op of the graph.
func benchmarkReplays(b *testing.B, w Workload) (nsPerOp float64) {
	var before, after runtime.MemStats
	require.NoError(b, withWatchedRunner(Replayed(engine.Config{}), w, workers, func(wr *watchedRunner) error {
		if err := wr.run(opsInRun); err != nil {
			return err
		}
		runtime.GC()
		runtime.ReadMemStats(&before)
		wr.tally.paused.Store(wr.needsNoCount())
		for b.Loop() {
			if err := wr.drive(opsInRun); err != nil {
				return err
			}
		}
		runtime.ReadMemStats(&after)
		return nil
	}))
	nsPerOp = float64(b.Elapsed()) / float64(b.N) / opsInRun
	b.ReportMetric(nsPerOp, "ns/op")
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(b.N*(opsInRun/len(w.Ops))), "allocs/replay")
	return nsPerOp
}

// BenchmarkReplay replays a graph of 200,000 ops.
func BenchmarkReplay(b *testing.B) {
	eachGraph(b, opsInRun, func(b *testing.B, w Workload) { benchmarkReplays(b, w) })
}

// BenchmarkReplayedStep replays a graph of 500 ops 400 times before each wait, and compares that with pushing the same
// ops. To leave the pushes out of a profile, give pprof -tagignore side=pushed.
func BenchmarkReplayedStep(b *testing.B) {
	eachGraph(b, stepOps, func(b *testing.B, w Workload) {
		var pushed []float64
		pprof.Do(ctx, pprof.Labels("side", "pushed"), func(context.Context) {
			for range 5 {
				result, err := Measure(Engine(engine.Config{}), w, workers, opsInRun)
				require.NoError(b, err)
				pushed = append(pushed, result.NsPerOp)
			}
		})
		replayed := benchmarkReplays(b, w)
		b.ReportMetric(median(pushed)/replayed, "pushed/replayed")
	})
}

func TestReplayedKeepsTheOrder(t *testing.T) {
	for _, w := range Standard() {
		require.NoError(t, CheckOrder(Replayed(engine.Config{}), w, 3, 2000))
		w.Ops = grain.Cycle(w.Ops, stepOps)
		require.NoError(t, CheckOrder(Replayed(engine.Config{}), w, 3, 4*stepOps+7))
	}
}

func TestReplayedTakesPushesInAnyOrder(t *testing.T) {
	var ran []int
	var w Workload
	for op := range 3 {
		w.Ops = append(w.Ops, Op{Writes: []int{0}, Run: func() { ran = append(ran, op) }})
	}
	pushes := []int{0, 1, 2, 2, 0, 1, 0, 1, 2, 0, 2, 1, 0, 1}
	require.NoError(t, withRunner(Replayed(engine.Config{}), w, 2, func(r Runner) error {
		for _, op := range pushes {
			r.Push(op)
		}
		return r.Wait()
	}))
	require.Equal(t, pushes, ran)
}

func ExampleReplayed() {
	step := Workload{Name: "step", Ops: []Op{
		{Reads: []int{0}, Writes: []int{1}},
		{Reads: []int{0}, Writes: []int{2}},
		{Reads: []int{1, 2}, Writes: []int{0}},
	}}
	for _, s := range []Scheduler{Engine(engine.Config{}), Replayed(engine.Config{})} {
		_, err := Measure(s, step, 2, 1000*len(step.Ops))
		fmt.Println(s.Name, err)
	}
	// Output:
	// varflow <nil>
	// replayed <nil>
}
