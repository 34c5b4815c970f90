package engine_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

var schedules = map[string]engine.Schedule{"parallel": engine.Parallel, "serial": engine.Serial, "shuffle": engine.Shuffle}

func TestNestedWaitsCannotStarveOneWorker(t *testing.T) {
	for name, schedule := range schedules {
		t.Run(name, func(t *testing.T) {
			e := start(t, engine.Config{Workers: 1, MaxPending: 1, Schedule: schedule})
			var fib func(n int, result *int) ops.Op
			fib = func(n int, result *int) ops.Op {
				return ops.Op{Run: func(ctx context.Context) error {
					if *result = n; n < 2 {
						return nil
					}
					ctx, scope := e.Scope(ctx)
					var a, b int
					va, vb := vars.New("a"), vars.New("b")
					e.Push(ctx, fib(n-1, &a), vars.Write(va))
					e.Push(ctx, fib(n-2, &b), vars.Write(vb))
					sum := doing("", func() { *result = a + b }).Run
					switch n % 3 {
					case 0:
						return e.Do(ctx, sum, vars.Read(va), vars.Read(vb))
					case 1:
						return errors.Join(e.Wait(ctx, va, vb), sum(ctx))
					default:
						return errors.Join(scope.Wait(ctx), sum(ctx))
					}
				}}
			}
			var result int
			e.Push(bg, fib(11, &result))
			require.NoError(t, e.WaitAll(bg))
			require.Equal(t, 89, result)
		})
	}
}

func TestAWaitInsideAsyncGetsAStandIn(t *testing.T) {
	e := start(t, engine.Config{Workers: 1})
	v := vars.New("v")
	e.Push(bg, ops.Op{Name: "outer", Async: func(ctx context.Context, done callback.Done) {
		e.Push(ctx, returning("inner", errBoom), vars.Write(v))
		done(e.Wait(ctx, v))
	}})
	requireFailure(t, e.WaitAll(bg), "outer", errBoom)
}

func TestThePoolReturnsToItsSizeAfterAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1})
		v, slow := vars.New("v"), vars.New("slow")
		e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
			e.Push(ctx, noop, vars.Write(v))
			return e.Wait(ctx, v)
		}})
		require.NoError(t, e.WaitAll(bg))

		// A goroutine of an async op that has returned holds no worker, so its wait needs no stand-in.
		defer hold(bg, e, "slow", vars.Write(slow))(nil)
		e.Push(bg, ops.Op{Async: func(ctx context.Context, done callback.Done) {
			callback.Go(done, func() error { return e.Wait(ctx, slow) })
		}})
		synctest.Wait()

		defer occupy(bg, e, "hog")()
		var ran atomic.Bool
		e.Push(bg, doing("second", func() { ran.Store(true) }))
		synctest.Wait()
		require.False(t, ran.Load())
	})
}

func TestAStandInRunsInit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inits []int
		var initErr error
		e := start(t, engine.Config{Pools: map[string]engine.Pool{"gpu": {LockThread: true, Init: func(worker int) error {
			inits = append(inits, worker)
			return initErr
		}}}})
		v := vars.New("v")
		parent := ops.Op{Name: "parent", Pool: "gpu", Run: func(ctx context.Context) error {
			e.Push(ctx, ops.Op{Pool: "gpu", Run: noop.Run}, vars.Write(v))
			return e.Wait(ctx, v)
		}}

		initErr = errBoom
		e.Push(bg, parent)
		requireFailure(t, e.WaitAll(bg), "parent", errBoom)

		initErr = nil
		for range 20 {
			e.Push(bg, parent)
			require.NoError(t, e.WaitAll(bg))
			synctest.Wait()
		}
		require.Equal(t, []int{0, 0, 0}, inits, "the worker, the stand-in that failed, and one that is reused")
	})
}

func TestWaitsThatWouldNeverEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1})
		outer, parent := e.Scope(bg)
		inner, scope := e.Scope(outer)
		own, later := vars.New("own"), vars.New("later")
		body := func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			assert.ErrorIs(t, e.WaitAll(ctx), engine.ErrDeadlock)
			assert.ErrorIs(t, e.Close(ctx), engine.ErrDeadlock)
			assert.ErrorIs(t, scope.Wait(ctx), engine.ErrDeadlock)
			assert.ErrorIs(t, parent.Wait(ctx), engine.ErrDeadlock)
			assert.ErrorIs(t, e.Wait(ctx, own), engine.ErrDeadlock)
			assert.ErrorIs(t, e.Do(ctx, noop.Run, vars.Read(own)), engine.ErrDeadlock)
			e.Push(context.WithoutCancel(ctx), noop, vars.Read(own), vars.Write(later))
			assert.ErrorIs(t, e.Wait(ctx, later), engine.ErrDeadlock)
			return nil
		}
		e.Push(inner, ops.Op{Run: body}, vars.Write(own))
		require.NoError(t, e.WaitAll(bg))
		require.NoError(t, e.Do(inner, body, vars.Write(own)))
		require.NoError(t, e.WaitAll(bg))
	})
}

func TestAnotherGoroutineMayWaitForTheOp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v := vars.New("v")
		var result callback.Future
		e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
			callback.Go(result.Done, func() error { return e.Wait(ctx, v) })
			time.Sleep(time.Second)
			return nil
		}}, vars.Write(v))
		require.NoError(t, result.Wait(bg))
	})
}
