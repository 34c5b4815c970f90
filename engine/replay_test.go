package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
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

// recordChain returns a graph of n ops that write v.
func recordChain(t testing.TB, e *engine.Engine, op ops.Op, n int, v *vars.Var) *engine.Graph {
	return record(t, e, func(ctx context.Context) {
		for range n {
			e.Push(ctx, op, vars.Write(v))
		}
	})
}

func TestAReplayedOpWaitsOnlyForWhatItWouldHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		held, free := vars.New("held"), vars.New("free")
		g := record(t, e, func(ctx context.Context) {
			for range 3 {
				e.Push(ctx, noop, vars.Write(held))
				e.Push(ctx, noop, vars.Write(free))
			}
		})
		done := hold(bg, e, "hold", vars.Read(held))
		g.Replay(bg)
		g.Replay(bg)
		e.Push(bg, noop, vars.Write(free))
		synctest.Wait()
		require.Equal(t, []uint64{0, 7}, []uint64{held.Version(), free.Version()})

		done(nil)
		require.NoError(t, e.Wait(bg, held))
		require.EqualValues(t, 6, held.Version())
	})
}

func TestConcurrentReplaysEachEnterWhole(t *testing.T) {
	const goroutines, replays = 8, 300
	e := start(t, engine.Config{Workers: 4, MaxPending: 50})
	a, b := vars.New("a"), vars.New("b")
	var first, second int
	g := record(t, e, func(ctx context.Context) {
		e.Push(ctx, doing("first", func() { first++ }), vars.Write(a))
		e.Push(ctx, ops.Op{Async: func(_ context.Context, done callback.Done) {
			second = first
			go done(nil)
		}}, vars.Read(a), vars.Write(b))
	})
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			for range replays {
				g.Replay(bg)
				e.Push(bg, doing("between", func() { assert.Equal(t, first, second) }), vars.Read(a), vars.Read(b))
			}
		})
	}
	all.Wait()
	require.NoError(t, e.WaitAll(bg))
	require.Equal(t, goroutines*replays, second)
}

func TestAReplayWaitsForRoomAsOnePush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPending: 3})
		v := vars.New("v")
		g := recordChain(t, e, noop, 10, v)
		done := hold(bg, e, "hold", vars.Write(v))
		g.Replay(bg)
		require.EqualValues(t, 11, e.Stats().Pushed)

		go g.Replay(bg)
		synctest.Wait()
		require.EqualValues(t, 11, e.Stats().Pushed)

		done(nil)
		time.Sleep(time.Second)
		require.EqualValues(t, 21, v.Version())
	})
}

func TestAReplayInsideAnOpNeverBlocksAndJoinsItsScope(t *testing.T) {
	e := start(t, engine.Config{Workers: 1, MaxPending: 1})
	v := vars.New("v")
	g := recordChain(t, e, returning("inner", errBoom), 2, v)
	ctx, scope := e.Scope(bg)
	e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
		g.Replay(ctx)
		g.Replay(ctx)
		return nil
	}})
	requireFailure(t, scope.Wait(bg), "inner", errBoom)
	require.EqualValues(t, 4, v.Version())

	g.Replay(bg)
	g.Replay(bg)
	require.NoError(t, e.Close(bg), "they are only skipped")
	require.NoError(t, scope.Wait(bg), "later replays are not in the scope")
}

func TestEachReplayGivesItsOpsItsOwnContext(t *testing.T) {
	type key struct{}
	e := start(t, engine.Config{Workers: 1})
	v := vars.New("v")
	var seen []int
	g := recordChain(t, e, ops.Op{Run: func(ctx context.Context) error {
		seen = append(seen, ctx.Value(key{}).(int))
		return nil
	}}, 2, v)
	release := occupy(bg, e, "first", vars.Write(v))
	for i := range 3 {
		g.Replay(context.WithValue(bg, key{}, i))
	}
	release()
	require.NoError(t, e.WaitAll(bg))
	require.Equal(t, []int{0, 0, 1, 1, 2, 2}, seen)
}

func TestAReplayMakesTheWrongPushesThatPushingWould(t *testing.T) {
	e := start(t, engine.Config{})
	kept, freed := vars.New("kept"), vars.New("freed")
	g := record(t, e, func(ctx context.Context) {
		e.Push(ctx, returning("fine", nil), vars.Overwrite(kept))
		e.Push(ctx, returning("stale", nil), vars.Read(freed))
	})
	g.Replay(bg)
	e.Free(bg, freed, nil)
	g.Replay(bg)
	err := e.WaitAll(bg)
	require.Equal(t, []string{"stale"}, failedOps(err))
	require.ErrorIs(t, err, engine.ErrFreed)
	require.EqualValues(t, 2, kept.Version())
	e.Push(bg, never(t, "pushed"), vars.Read(freed))
	requireFailure(t, e.WaitAll(bg), "pushed", engine.ErrFreed)

	g = recordChain(t, e, never(t, "late"), 2, kept)
	require.NoError(t, e.Close(bg))
	g.Replay(bg)
	requireFailure(t, e.Wait(bg, kept), "late", engine.ErrClosed)
}

func TestAClosingEngineRefusesAReplayFromOutside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v := vars.New("v")
		g := recordChain(t, e, never(t, "late"), 2, v)
		defer hold(bg, e, "keeps Close waiting")(nil)
		go e.Close(bg)
		synctest.Wait()
		g.Replay(bg)
		requireFailure(t, e.Wait(bg, v), "late", engine.ErrClosed)
	})
}

func TestAReplayTakesVariablesOnlyFromAClosedEngine(t *testing.T) {
	e, other := start(t, engine.Config{}), start(t, engine.Config{})
	v := vars.New("v")
	g := recordChain(t, e, noop, 2, v)
	other.Push(bg, noop, vars.Write(v))
	g.Replay(bg)
	require.ErrorContains(t, e.WaitAll(bg), "belongs to another open engine")

	require.NoError(t, other.Close(bg))
	g.Replay(bg)
	require.NoError(t, e.WaitAll(bg))
	require.EqualValues(t, 3, v.Version())
}

func TestALateDoneLeavesTheNextReplayAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, logs := startLogged(t, engine.Config{})
		v := vars.New("v")
		dones := make(chan callback.Done, 1)
		g := recordChain(t, e, ops.Op{Async: func(_ context.Context, done callback.Done) { dones <- done }}, 1, v)
		g.Replay(bg)
		first := <-dones
		first(nil)
		synctest.Wait()

		g.Replay(bg)
		second := <-dones
		first(errBoom)
		second(nil)
		require.NoError(t, e.WaitAll(bg))
		require.Equal(t, 1, logs.Len())
	})
}

func TestACrashAmongSimpleOpsEndsOnlyItsOp(t *testing.T) {
	for name, crash := range map[string]func(){"panic": func() { panic(errBoom) }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			e := start(t, engine.Config{Workers: 1})
			v := vars.New("v")
			var ran int
			push := func(ctx context.Context) {
				e.Push(ctx, doing("before", func() { ran++ }), vars.Overwrite(v))
				e.Push(ctx, doing("crash", crash), vars.Write(v))
				e.Push(ctx, never(t, "after"), vars.Write(v))
			}
			g := record(t, e, push)
			release := occupy(bg, e, "first", vars.Write(v))
			g.Replay(bg)
			push(bg)
			g.Replay(bg)
			release()
			require.Equal(t, []string{"crash", "crash", "crash"}, failedOps(e.WaitAll(bg)))
			require.Equal(t, 3, ran)
		})
	}
}

func TestReportsNameReplayedOps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, logs := startLogged(t, engine.Config{})
		batch, loss := vars.New("batch"), vars.New("loss")
		dones := make(chan callback.Done, 1)
		record(t, e, func(ctx context.Context) {
			e.Push(ctx, returning("open", nil), vars.Write(batch))
			e.Push(ctx, ops.Op{Name: "load", Async: func(_ context.Context, done callback.Done) { dones <- done }}, vars.Write(batch))
			e.Push(ctx, returning("forward", nil), vars.Write(batch), vars.Write(loss))
		}).Replay(bg)
		record(t, e, func(ctx context.Context) { e.Push(ctx, returning("print", nil), vars.Read(loss)) }).Replay(bg)
		defer (<-dones)(nil)

		time.Sleep(90 * time.Second)
		require.ErrorContains(t, e.Wait(cancelled(nil), loss), `held up by op "load" (async, not done)`)
		report := logs.All()[0].ContextMap()
		require.EqualValues(t, 3, report["pending"])
		require.ElementsMatch(t, []string{
			`op "forward" waits for op "load" on variable "batch"`, `op "print" waits for op "forward" on variable "loss"`,
		}, report["waiting"])
	})
}

func TestCheckedModeNamesTheRecordedPush(t *testing.T) {
	e := start(t, engine.Config{Checked: true})
	_, file, line, _ := runtime.Caller(0)
	g := record(t, e, func(ctx context.Context) { e.Push(ctx, returning("load", errBoom)) })
	want := fmt.Sprintf(`op "load" (%s:%d): boom`, file, line+1)
	g.Replay(bg)
	require.EqualError(t, e.WaitAll(bg), want)

	defer e.Observe(func(engine.Event) {})()
	g.Replay(bg)
	require.EqualError(t, e.WaitAll(bg), want)
}

func TestACloseThatGivesUpFailsTheRestOfAReplay(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	g := recordChain(t, e, never(t, "replayed"), 3, v)
	release := occupy(bg, e, "stuck", vars.Write(v))
	g.Replay(bg)
	require.ErrorContains(t, e.Close(cancelled(nil)), `still running: op "stuck"`)
	release()
	require.ErrorIs(t, e.Close(bg), engine.ErrClosed)
	require.EqualValues(t, 4, v.Version())
}

func TestReplaysAllocateNothing(t *testing.T) {
	skipIfWaitsAllocate(t)
	e := start(t, engine.Config{Workers: 2})
	var v [20]vars.Var
	g := record(t, e, func(ctx context.Context) {
		for i := range 500 {
			e.Push(ctx, noop, vars.Read(&v[i%7]), vars.Read(&v[i%13]), vars.Write(&v[i%20]))
		}
	})
	require.Zero(t, testing.AllocsPerRun(200, func() {
		for range 4 {
			g.Replay(bg)
		}
		if err := e.WaitAll(bg); err != nil {
			t.Error(err)
		}
	}))
}
