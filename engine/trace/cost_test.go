package trace_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

const opsInRound = 1000

var (
	emptyOp    = ops.Op{Name: "empty", Run: func(context.Context) error { return nil }}
	emptyAsync = ops.Op{Name: "async", Async: func(_ context.Context, done callback.Done) { done(nil) }}
)

// way is one of the ways in which ops pass through an engine. prepare returns a function that runs opsInRound of them.
type way struct {
	name    string
	prepare func(tb testing.TB, e *engine.Engine) (round func())
}

func pushing(op ops.Op, variables int) func(testing.TB, *engine.Engine) func() {
	return func(tb testing.TB, e *engine.Engine) func() {
		push := pusherOf(e, op, variables)
		return func() {
			push(context.Background())
			require.NoError(tb, e.WaitAll(context.Background()))
		}
	}
}

// pusherOf has each op read one variable that all share, and write one of some others.
func pusherOf(e *engine.Engine, op ops.Op, variables int) func(context.Context) {
	shared, own := vars.New("shared"), make([]vars.Var, variables)
	return func(ctx context.Context) {
		for i := range opsInRound {
			e.Push(ctx, op, vars.Read(shared), vars.Write(&own[i%len(own)]))
		}
	}
}

var ways = []way{
	{"chain", pushing(emptyOp, 1)},
	{"wide", pushing(emptyOp, 64)},
	{"priority", pushing(ops.Op{Name: "urgent", Run: emptyOp.Run, Priority: 1}, 1)},
	{"async", pushing(emptyAsync, 1)},
	{"replay", func(tb testing.TB, e *engine.Engine) func() {
		push := pusherOf(e, emptyOp, 1)
		graph, err := e.Record(context.Background(), func(ctx context.Context) error {
			push(ctx)
			return nil
		})
		require.NoError(tb, err)
		return func() {
			graph.Replay(context.Background())
			require.NoError(tb, e.WaitAll(context.Background()))
		}
	}},
	{"late done", func(tb testing.TB, e *engine.Engine) func() {
		started := make(chan callback.Done, opsInRound)
		push := pusherOf(e, ops.Op{Name: "late", Async: func(_ context.Context, done callback.Done) { started <- done }}, opsInRound)
		return func() {
			push(context.Background())
			for range opsInRound {
				(<-started)(nil)
			}
			require.NoError(tb, e.WaitAll(context.Background()))
		}
	}},
}

// BenchmarkKeepLast reports what the profiler adds to an op, whose target is 50 ns. It takes turns on one engine with the
// profiler running and paused, and compares the fastest turn of each, which a busy machine disturbs least.
func BenchmarkKeepLast(b *testing.B) {
	for _, w := range ways {
		b.Run(w.name, func(b *testing.B) {
			e, err := engine.New(engine.Config{})
			require.NoError(b, err)
			defer func() { require.NoError(b, e.Close(context.Background())) }()
			round, p := w.prepare(b, e), trace.New(e, trace.Config{KeepLast: true})
			turn := func() float64 {
				start := time.Now()
				round()
				return float64(time.Since(start)) / opsInRound
			}
			p.Start()
			plain, profiled := math.Inf(1), math.Inf(1)
			for b.Loop() {
				p.Pause()
				plain = min(plain, turn())
				p.Resume()
				profiled = min(profiled, turn())
			}
			b.ReportMetric(profiled, "ns/op")
			b.ReportMetric(plain, "unprofiled-ns/op")
			b.ReportMetric(profiled-plain, "added-ns/op")
			b.ReportMetric(profiled/plain, "x-unprofiled")
		})
	}
}

// A goroutine for an op would show here too, since its closure is an allocation.
func TestKeepingTheLastOpsAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector, sync.Pool drops things at random")
	}
	for _, w := range ways {
		_, e, p := start(t, trace.Config{KeepLast: true, MaxBytes: 64 << 10})
		round := w.prepare(t, e)
		round()
		plain := testing.AllocsPerRun(10, round)
		p.Start()
		require.InDelta(t, plain, testing.AllocsPerRun(10, round), opsInRound/200, w.name)
		require.NotZero(t, p.Trace().Dropped, w.name)
	}
}
