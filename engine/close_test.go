package engine_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestCloseDrainsAndRefusesOutsiders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2, MaxPending: 1})
		v, refused, goOn := vars.New("v"), vars.New("refused"), make(chan struct{})
		e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
			<-goOn
			e.Push(ctx, noop, vars.Write(v))
			return nil
		}})
		go e.Push(bg, never(t, "blocked"), vars.Write(refused))
		synctest.Wait()
		var closed callback.Future
		callback.Go(closed.Done, func() error { return e.Close(bg) })
		synctest.Wait()
		close(goOn)

		requireFailure(t, closed.Wait(bg), "blocked", engine.ErrClosed)
		require.NoError(t, e.Wait(bg, v))
		require.EqualValues(t, 1, v.Version())
		requireFailure(t, e.Wait(bg, refused), "blocked", engine.ErrClosed)
	})
}

func TestAfterClose(t *testing.T) {
	e := start(t, engine.Config{})
	var stale context.Context
	require.NoError(t, e.Do(bg, func(ctx context.Context) error {
		stale = ctx
		return nil
	}))
	require.NoError(t, e.Close(bg))
	require.NoError(t, e.Close(cancelled(nil)))
	goleak.VerifyNone(t)

	v := vars.New("v")
	var told error
	op := never(t, "late")
	op.OnComplete = func(err error) { told = err }
	e.Push(stale, op, vars.Write(v))
	requireFailure(t, told, "late", engine.ErrClosed)
	require.Same(t, told, e.Wait(bg, v))
	require.ErrorIs(t, e.Do(bg, never(t, "do").Run), engine.ErrClosed)

	e.Clear(bg, v)
	require.NoError(t, e.Wait(bg, v))
	released := 0
	e.Free(bg, v, func() { released++ })
	require.Equal(t, 1, released)
	require.NoError(t, e.WaitAll(bg))
}

func TestVariablesMoveToAnotherEngine(t *testing.T) {
	good, bad := vars.New("good"), vars.New("bad")
	for round := range 200 {
		e := start(t, engine.Config{Workers: 2})
		e.Push(bg, ops.Op{Async: func(_ context.Context, done callback.Done) { go done(nil) }}, vars.Write(good))
		if round == 0 {
			e.Push(bg, returning("old", errBoom), vars.Write(bad))
		}
		requireFailure(t, e.Wait(bg, bad), "old", errBoom)
		require.NoError(t, e.Close(bg))
	}
	require.EqualValues(t, 200, good.Version())
}

func TestCloseThatGivesUp(t *testing.T) {
	for name, schedule := range schedules {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := start(t, engine.Config{Workers: 1, Schedule: schedule})
				v, queued := vars.New("v"), vars.New("queued")
				done := hold(bg, e, "fetch", vars.Write(v))
				release := occupy(bg, e, "hog")
				always := never(t, "behind")
				always.Always = true
				e.Push(bg, always, vars.Write(v))
				e.Push(bg, never(t, "queued"), vars.Write(queued))
				var released atomic.Int32
				e.Free(bg, v, func() { released.Add(1) })
				var waits [3]callback.Future
				callback.Go(waits[0].Done, func() error { return e.Wait(bg, v) })
				callback.Go(waits[1].Done, func() error { return e.WaitAll(bg) })
				synctest.Wait()

				ctx, cancel := context.WithTimeout(bg, time.Second)
				defer cancel()
				err := e.Close(ctx)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorContains(t, err, `still running: op "fetch" (async, not done), op "hog" (running)`)
				requireFailure(t, err, "queued", engine.ErrClosed)
				require.ErrorIs(t, waits[0].Wait(bg), engine.ErrClosed)
				require.ErrorIs(t, waits[1].Wait(bg), engine.ErrClosed)

				release()
				synctest.Wait()
				require.Zero(t, released.Load(), "fetch still has the variable")
				done(nil)
				requireFailure(t, e.Close(bg), "behind", engine.ErrClosed)
				require.EqualValues(t, 1, released.Load())
			})
		})
	}
}

func TestEveryOpEndsOnceWhenCloseRacesWithPushes(t *testing.T) {
	for round := range 200 {
		e := start(t, engine.Config{Workers: 3, MaxPending: 8, Schedule: engine.Schedule(round % 3)})
		var told, pushers sync.WaitGroup
		shared := vars.New("shared")
		for range 3 {
			told.Add(40)
			pushers.Go(func() {
				op := ops.Op{
					Async:      func(_ context.Context, done callback.Done) { go done(nil) },
					OnComplete: func(error) { told.Done() },
				}
				for range 20 {
					e.Push(bg, op, vars.Write(shared))
					e.Push(bg, op)
				}
			})
		}
		runtime.Gosched()
		if round%2 == 0 {
			_ = e.Close(cancelled(nil))
		}
		_ = e.Close(bg)
		pushers.Wait()
		told.Wait()
		_ = e.Close(bg)
		require.EqualValues(t, 60, shared.Version())
	}
}
