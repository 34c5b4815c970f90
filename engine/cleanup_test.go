package engine_test

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestNoOpGetsInAheadOfAClear(t *testing.T) {
	for _, observed := range []bool{false, true} {
		for _, replayed := range []bool{false, true} {
			e := start(t, engine.Config{Workers: 1})
			if observed {
				e.Observe(func(engine.Event) {})
			}
			var order []int
			ranked := func(priority int) ops.Op {
				op := doing("", func() { order = append(order, priority) })
				op.Priority = priority
				return op
			}
			v := vars.New("v")
			push := func(ctx context.Context) {
				for range 200 {
					e.Push(ctx, ranked(1))
				}
				e.Push(ctx, ranked(9), vars.Write(v))
				e.Clear(ctx, v)
				e.Push(ctx, ranked(9), vars.Write(v))
			}
			if replayed {
				push = record(t, e, push).Replay
			}
			release := occupy(bg, e, "hog")
			push(bg)
			release()
			require.NoError(t, e.WaitAll(bg))
			require.Equal(t, []int{9, 9, 1}, order[:3], "observed %v, replayed %v", observed, replayed)
		}
	}
}

func TestClearAndFreeNeedNoWorkerAndNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1, MaxPending: 2})
		v := vars.New("v")
		done := hold(bg, e, "load", vars.Write(v))
		defer occupy(bg, e, "hog")()
		e.Clear(bg, v)
		done(errBoom)
		require.NoError(t, e.Wait(bg, v))

		e.Push(bg, noop)
		released := make(chan struct{})
		e.Free(bg, v, func() { close(released) })
		<-released
	})
}

func TestAPreparedWorkerRunsAReleaseAheadOfAllOps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1, Pools: map[string]engine.Pool{"": {Init: func(int) error { return nil }}}})
		var order []string
		release := occupy(bg, e, "hog")
		urgent := doing("urgent", func() { order = append(order, "urgent") })
		urgent.Priority = math.MaxInt
		e.Push(bg, urgent)
		e.Free(bg, vars.New("v"), func() { order = append(order, "release") })
		synctest.Wait()
		require.Empty(t, order)

		release()
		require.NoError(t, e.WaitAll(bg))
		require.Equal(t, []string{"release", "urgent"}, order)
	})
}

func TestALongChainOfClearsNeedsNoDeepStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	e := start(t, engine.Config{})
	v := vars.New("v")
	done := hold(bg, e, "hold", vars.Write(v))
	for range 50_000 {
		e.Clear(bg, v)
	}
	done(nil)
	require.NoError(t, e.Wait(bg, v))
	require.EqualValues(t, 50_001, v.Version())
}

func TestAReleaseIsNotLeftToAWorkerThatTakesALongOp(t *testing.T) {
	e := start(t, engine.Config{Workers: 1})
	for i := range 5000 {
		released := make(chan struct{})
		e.Push(bg, doing("needs the release", func() { <-released }))
		cpu.Pause(1 + i%200) // The worker is at another point of taking the op each time.
		e.Free(bg, new(vars.Var), func() { close(released) })
		require.NoError(t, e.WaitAll(bg))
	}
}

func TestSlowReleasesOverlapAsFarAsWorkersWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		var running atomic.Int32
		stop := make(chan struct{})
		defer close(stop)
		for range 5 {
			e.Free(bg, new(vars.Var), func() {
				running.Add(1)
				<-stop
			})
		}
		synctest.Wait()
		require.EqualValues(t, 2, running.Load())
		require.Equal(t, map[string]int{"": 3}, e.Stats().Queued)
	})
}

func TestABlockedClearWaitsOnlyForItsOwnLimit(t *testing.T) {
	const allowance = 65_536
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPending: 1})
		v := vars.New("v")
		defer hold(bg, e, "keeps the engine full")(nil)
		dones := make(chan callback.Done, 1)
		e.Push(cancelled(nil), ops.Op{Always: true, Async: func(_ context.Context, done callback.Done) { dones <- done }}, vars.Write(v))
		go func() {
			for range allowance {
				e.Clear(bg, v)
			}
		}()
		synctest.Wait()
		require.EqualValues(t, 1+allowance, e.Stats().Pending)

		(<-dones)(nil)
		synctest.Wait()
		require.EqualValues(t, 1+allowance, v.Version())
	})
}

func TestAReplacedWorkerRunsInitBeforeARelease(t *testing.T) {
	var inits int
	e := start(t, engine.Config{Pools: map[string]engine.Pool{"": {Workers: 1, Init: func(int) error {
		inits++
		return nil
	}}}})
	v := vars.New("v")
	e.Push(bg, doing("exit", runtime.Goexit), vars.Write(v))
	e.Free(bg, v, func() { assert.Equal(t, 2, inits) })
	require.Equal(t, []string{"exit"}, failedOps(e.WaitAll(bg)))
}

func TestGoexitInAReleaseDoesNotStopACloseThatGivesUp(t *testing.T) {
	e := start(t, engine.Config{Pools: map[string]engine.Pool{"": {Workers: 1, LockThread: true}}})
	defer occupy(bg, e, "stuck")()
	e.Free(bg, vars.New("v"), runtime.Goexit)
	e.Push(bg, never(t, "ready"))
	require.ErrorIs(t, e.Close(cancelled(nil)), engine.ErrClosed)
}
