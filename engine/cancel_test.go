package engine_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestCancellationIsJudgedAtTheOpsTurn(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	ctx, cancel := context.WithCancelCause(bg)
	done := hold(ctx, e, "running", vars.Write(v))
	e.Push(ctx, never(t, "queued"), vars.Write(v))
	cancel(errOther)
	require.ErrorIs(t, e.Wait(ctx, v), context.Canceled)
	require.Zero(t, v.Version(), "a running op keeps its variables")
	done(nil)
	requireFailure(t, e.Wait(bg, v), "queued", errOther)
}

func TestARunningOpSeesItsContext(t *testing.T) {
	type key struct{}
	e := start(t, engine.Config{})
	ctx, cancel := context.WithCancel(context.WithValue(bg, key{}, errBoom))
	e.Push(ctx, ops.Op{Name: "op", Run: func(ctx context.Context) error {
		cancel()
		<-ctx.Done()
		return ctx.Value(key{}).(error)
	}})
	requireFailure(t, e.WaitAll(bg), "op", errBoom)
}

func TestAWaitThatGivesUpNamesWhatHoldsItUp(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	a, b := vars.New("a"), vars.New("b")
	defer hold(bg, e, "unrelated")(nil)
	defer hold(bg, e, "stuck", vars.Write(a))(nil)
	ctx, scope := e.Scope(bg)
	e.Push(ctx, noop, vars.Read(a), vars.Write(b))

	ended := cancelled(errOther)
	for _, err := range []error{e.Wait(ended, b), scope.Wait(ended), e.Do(ended, never(t, "do").Run, vars.Read(b))} {
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, errOther)
		require.ErrorContains(t, err, `held up by op "stuck" (async, not done)`)
		require.NotContains(t, err.Error(), "unrelated")
	}
	require.ErrorContains(t, e.WaitAll(ended), `op "unrelated" (async, not done), op "stuck"`)
}

func TestAWaitThatGivesUpNamesWhatOccupiesThePool(t *testing.T) {
	e := start(t, engine.Config{Workers: 1})
	defer occupy(bg, e, "hog")()
	v := vars.New("v")
	e.Push(bg, noop, vars.Write(v))
	require.ErrorContains(t, e.Wait(cancelled(nil), v), `op "noop" (ready, in line for the default pool), op "hog" (running)`)
}

func TestDo(t *testing.T) {
	e := start(t, engine.Config{Workers: 1})
	defer occupy(bg, e, "Do needs no worker")()
	v := vars.New("v")
	err := e.Do(bg, returning("", errBoom).Run, vars.Write(v))
	requireFailure(t, err, "do", errBoom)
	require.Same(t, err, e.Do(bg, never(t, "skipped").Run, vars.Read(v)))
	require.ErrorContains(t, e.Do(bg, doing("", func() { panic("ouch") }).Run), "ouch")
	require.ErrorContains(t, e.Do(bg, nil), "neither")

	var exited callback.Future
	callback.Go(exited.Done, func() error { return e.Do(bg, doing("", runtime.Goexit).Run, vars.Overwrite(v)) })
	require.Error(t, exited.Wait(bg))
	require.ErrorContains(t, e.Wait(bg, v), "Goexit")
}

func TestADoThatGivesUpFailsInItsTurn(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	done := hold(bg, e, "stuck", vars.Write(v))
	require.ErrorIs(t, e.Do(cancelled(errOther), never(t, "do").Run, vars.Write(v)), errOther)
	done(nil)
	require.NoError(t, e.WaitAll(bg), "Do has returned that failure")
	requireFailure(t, e.Wait(bg, v), "do", errOther)
}

func TestPushBlocksAtMaxPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1, MaxPending: 2})
		first, second := hold(bg, e, "first"), occupy(bg, e, "second")
		for range 3 {
			go e.Push(bg, noop)
		}
		synctest.Wait()
		require.EqualValues(t, 2, e.Stats().Pushed)
		first(nil)
		synctest.Wait()
		require.EqualValues(t, 3, e.Stats().Pushed)

		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		e.Push(ctx, never(t, "over the limit"))
		require.EqualValues(t, 3, e.Stats().Pending)
		second()
		synctest.Wait()
		requireFailure(t, e.WaitAll(bg), "over the limit", context.DeadlineExceeded)
		require.EqualValues(t, 6, e.Stats().Pushed)
	})
}

func TestNegativeMaxPendingIsNoLimit(t *testing.T) {
	e := start(t, engine.Config{MaxPending: -1})
	v := vars.New("v")
	defer hold(bg, e, "gate", vars.Write(v))(nil)
	for range 70_000 {
		e.Push(bg, noop, vars.Read(v))
	}
	require.EqualValues(t, 70_001, e.Stats().Pending)
}

func TestAWaitWithANilContextFailsIfItHasToBlock(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	var none context.Context
	require.NoError(t, e.Wait(none, v))

	ctx, scope := e.Scope(bg)
	done := hold(ctx, e, "hold", vars.Write(v))
	for _, err := range []error{e.Wait(none, v), scope.Wait(none), e.WaitAll(none)} {
		require.ErrorContains(t, err, "nil context")
	}
	done(errBoom)
	requireFailure(t, e.Wait(bg, v), "hold", errBoom)
}

func TestABlockedPusherWakesInTheMiddleOfAChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1, MaxPending: 2})
		v := vars.New("v")
		release, pushed := occupy(bg, e, "first", vars.Write(v)), make(chan struct{})
		e.Push(bg, doing("second", func() { <-pushed }), vars.Write(v))
		time.AfterFunc(time.Second, release)
		e.Push(bg, noop)
		close(pushed)
		require.NoError(t, e.WaitAll(bg))
	})
}
