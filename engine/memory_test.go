package engine_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestHeapStaysFlat(t *testing.T) {
	e := start(t, engine.Config{MaxPending: 1024})
	constant, a, bad := vars.New("only read"), vars.New("a"), vars.New("bad")
	async := ops.Op{Async: func(_ context.Context, done callback.Done) { done(nil) }}
	fail := returning("fail", errBoom)
	run := func(n int) {
		for i := 0; i < n; i += 4 {
			e.Push(bg, noop, vars.Read(constant), vars.Write(a))
			e.Push(bg, async, vars.Read(constant), vars.Read(a))
			e.Push(bg, fail, vars.Overwrite(bad))
			e.Push(bg, noop, vars.Read(bad), vars.Overwrite(new(vars.Var)))
		}
		require.NoError(t, e.Wait(bg, a))
	}
	n := 3_000_000
	if race.Enabled {
		n /= 10
	}
	run(50_000)
	before := footprint.Heap()
	run(n)
	require.Less(t, footprint.Heap()-before, int64(512<<10))
}

func TestFinishedOpsAreNotKeptAlive(t *testing.T) {
	type key struct{}
	type payload struct{ vars.Var }
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		v := vars.New("v")
		var watched []weak.Pointer[payload]
		watch := func() *payload {
			p := new(payload)
			watched = append(watched, weak.Make(p))
			return p
		}
		func() {
			ctx, _ := e.Scope(context.WithValue(bg, key{}, watch()))
			inRun, inAsync, inCallback := watch(), watch(), watch()
			many := []vars.Access{vars.Write(v)}
			for range 8 {
				many = append(many, vars.Read(watch()))
			}
			e.Push(ctx, doing("run", func() { inRun.Version() }), vars.Write(v), vars.Write(watch()))
			e.Push(ctx, ops.Op{
				Async:      func(_ context.Context, done callback.Done) { inAsync.Version(); go done(nil) },
				OnComplete: func(error) { inCallback.Version() },
			}, many...)
			require.NoError(t, e.Wait(ctx, v, watch()))
		}()
		synctest.Wait()
		runtime.GC()
		for i, p := range watched {
			require.Nil(t, p.Value(), "object %d", i)
		}
		runtime.KeepAlive(v)
	})
}

func TestAllocations(t *testing.T) {
	skipIfWaitsAllocate(t)
	e := start(t, engine.Config{Workers: 2})
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	var v [4]vars.Var
	const batch = 100
	perBatch := func(op ops.Op) float64 {
		return testing.AllocsPerRun(500, func() {
			for range batch {
				e.Push(ctx, op, vars.Read(&v[0]), vars.Write(&v[1]), vars.Overwrite(&v[2]), vars.Update(&v[3]))
			}
			if err := errors.Join(e.Wait(ctx, &v[1]), e.WaitAll(ctx)); err != nil {
				t.Error(err)
			}
		})
	}
	require.Zero(t, perBatch(noop))
	require.EqualValues(t, batch, perBatch(ops.Op{Async: func(_ context.Context, done callback.Done) { done(nil) }}))
}

func TestAnOpThatPushesItselfKeepsNoChainOfContexts(t *testing.T) {
	e := start(t, engine.Config{})
	before := footprint.Heap()
	var op ops.Op
	left := 100_000
	v := vars.New("v")
	op.Run = func(ctx context.Context) error {
		if left--; left > 0 {
			e.Push(ctx, op, vars.Write(v))
		} else {
			assert.Less(t, footprint.Heap()-before, int64(1<<20))
		}
		return nil
	}
	e.Push(bg, op, vars.Write(v))
	require.NoError(t, e.WaitAll(bg))
	require.Zero(t, left)
}
