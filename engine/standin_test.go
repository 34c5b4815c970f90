package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// countedPool is a pool of one worker that counts its goroutines.
func countedPool(alive *atomic.Int32, lockThread bool) map[string]engine.Pool {
	return map[string]engine.Pool{"counted": {
		LockThread: lockThread,
		Init: func(int) error {
			alive.Add(1)
			return nil
		},
		Exit: func(int) { alive.Add(-1) },
	}}
}

func TestStandInsLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alive atomic.Int32
		e := start(t, engine.Config{Pools: countedPool(&alive, false)})
		v := vars.New("v")
		done := hold(bg, e, "hold", vars.Write(v))
		for range 1000 {
			e.Push(bg, ops.Op{Pool: "counted", Run: func(ctx context.Context) error { return e.Wait(ctx, v) }})
		}
		synctest.Wait()
		require.EqualValues(t, 1001, alive.Load())

		done(nil)
		synctest.Wait()
		require.EqualValues(t, 2, alive.Load(), "the worker and a spare")
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 1, alive.Load())
	})
}

func TestALockedPoolHasALimitOfStandIns(t *testing.T) {
	const limit, beyond = 4096, 3
	var alive atomic.Int32
	e := start(t, engine.Config{Pools: countedPool(&alive, true)})
	v := vars.New("v")
	done := hold(bg, e, "hold", vars.Write(v))
	results := make(chan error, limit+beyond)
	wait := ops.Op{Pool: "counted", Run: func(ctx context.Context) error {
		results <- e.Wait(ctx, v)
		return nil
	}}
	for range limit + beyond {
		e.Push(bg, wait)
	}
	for range beyond {
		err := <-results
		assert.ErrorIs(t, err, engine.ErrTooManyWaits)
		assert.ErrorContains(t, err, `pool "counted"`)
	}
	done(nil)
	for range limit {
		require.NoError(t, <-results)
	}
	require.NoError(t, e.Close(bg))
	require.Zero(t, alive.Load())

	e = start(t, engine.Config{Pools: countedPool(&alive, true)})
	e.Push(bg, ops.Op{Pool: "counted", Run: func(ctx context.Context) error {
		e.Push(ctx, ops.Op{Pool: "counted", Run: noop.Run}, vars.Write(v))
		return e.Wait(ctx, v)
	}})
	require.NoError(t, e.WaitAll(bg), "the stand-ins that have left count no longer")
}

func TestWaitsNestDeeply(t *testing.T) {
	depth := 20_000
	if race.Enabled || !testsize.Full() {
		depth /= 10
	}
	for name, schedule := range schedules {
		t.Run(name, func(t *testing.T) {
			e := start(t, engine.Config{Workers: 2, Schedule: schedule})
			var reached int
			var descend func(ctx context.Context) error
			descend = func(ctx context.Context) error {
				if reached++; reached == depth {
					return nil
				}
				inScope, scope := e.Scope(ctx)
				v, byScope := new(vars.Var), reached%2 == 0
				e.Push(inScope, ops.Op{Run: descend}, vars.Write(v))
				if byScope {
					return scope.Wait(ctx)
				}
				return e.Wait(ctx, v)
			}
			require.NoError(t, descend(bg))
			require.Equal(t, depth, reached)
		})
	}
}

func TestNoWaitCountsOnAStandInWhoseInitFails(t *testing.T) {
	var inits atomic.Int32
	starting, fail := make(chan struct{}), make(chan struct{})
	e := start(t, engine.Config{Pools: map[string]engine.Pool{"": {Workers: 1, Init: func(int) error {
		if inits.Add(1) != 2 {
			return nil
		}
		close(starting)
		<-fail
		return errBoom
	}}}})
	v := vars.New("v")
	e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
		e.Push(ctx, noop, vars.Write(v))
		var first callback.Future
		callback.Go(first.Done, func() error { return e.Wait(ctx, v) })
		<-starting
		go close(fail)
		assert.NoError(t, e.Wait(ctx, v))
		assert.ErrorIs(t, first.Wait(bg), errBoom)
		return nil
	}})
	require.NoError(t, e.WaitAll(bg))
}
