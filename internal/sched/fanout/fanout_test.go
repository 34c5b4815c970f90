package fanout_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, cfg engine.Config) *engine.Engine {
	cfg.Logger = zap.NewNop()
	e, err := engine.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close(context.Background())) })
	return e
}

// inOp runs body as an op of a pool, and returns its outcome.
func inOp(ctx context.Context, e *engine.Engine, pool string, body func(ctx context.Context)) error {
	v := vars.New("v")
	e.Push(ctx, ops.Op{Pool: pool, Run: func(ctx context.Context) error { body(ctx); return nil }}, vars.Write(v))
	return e.Wait(context.WithoutCancel(ctx), v)
}

func TestAllWorkersOfTheOpsPoolTakePart(t *testing.T) {
	e := start(t, engine.Config{Workers: 1, MaxPending: 1, Pools: map[string]engine.Pool{"maths": {Workers: 4}}})
	ctx, cancel := context.WithCancel(t.Context())
	var together sync.WaitGroup
	together.Add(4)
	require.NoError(t, inOp(ctx, e, "maths", func(ctx context.Context) {
		cancel() // too late to stop the op, or its helpers
		fanout.Do(ctx, "part", 4, func(int) {
			together.Done()
			together.Wait()
		})
	}))
}

func TestEachPartRunsOnceWhateverElseTheWorkersDo(t *testing.T) {
	for _, schedule := range []engine.Schedule{engine.Parallel, engine.Serial, engine.Shuffle} {
		e := start(t, engine.Config{Workers: 2, Schedule: schedule})
		release := make(chan struct{})
		if schedule == engine.Parallel {
			e.Push(t.Context(), ops.Op{Run: func(context.Context) error { <-release; return nil }})
		}
		runs := make([]int, 100)
		count := func(ctx context.Context) { fanout.Do(ctx, "part", len(runs), func(i int) { runs[i]++ }) }
		require.NoError(t, inOp(t.Context(), e, "", count))
		close(release)
		count(t.Context())
		require.Equal(t, slices.Repeat([]int{2}, len(runs)), runs)
	}
}

func TestAPanicInAPartFailsTheOp(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	require.ErrorContains(t, inOp(t.Context(), e, "", func(ctx context.Context) {
		fanout.Do(ctx, "part", 50, func(int) { panic("boom") })
	}), "boom")
}
