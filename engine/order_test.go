package engine_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/vars"
)

func TestReadsShareAndWritesOwn(t *testing.T) {
	e := start(t, engine.Config{Workers: 4})
	v := vars.New("v")
	value := 0
	e.Push(bg, doing("write", func() { value = 1 }), vars.Write(v))
	var together sync.WaitGroup
	together.Add(3)
	for range 3 {
		e.Push(bg, doing("read", func() {
			together.Done()
			together.Wait()
			assert.Equal(t, 1, value)
		}), vars.Read(v))
	}
	e.Push(bg, doing("write", func() { value = 2 }), vars.Write(v))
	require.NoError(t, e.Wait(bg, v))
	require.Equal(t, 2, value)
	require.EqualValues(t, 2, v.Version())
}

func TestWaitIgnoresReadersAndLaterWriters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		v := vars.New("v")
		defer hold(bg, e, "reader", vars.Read(v))(nil)
		require.NoError(t, e.Wait(bg, v))

		u := vars.New("u")
		first := hold(bg, e, "first", vars.Write(u))
		var result callback.Future
		callback.Go(result.Done, func() error { return e.Wait(bg, u) })
		synctest.Wait()
		e.Push(bg, returning("later", errBoom), vars.Write(u))
		first(nil)
		require.NoError(t, result.Wait(bg))
	})
}

func TestConcurrentPushesJoinAllVariablesAtOnce(t *testing.T) {
	e := start(t, engine.Config{Workers: 4, MaxPending: 64})
	a, b := vars.New("a"), vars.New("b")
	count := 0
	add := doing("add", func() { count++ })
	var pushers sync.WaitGroup
	for i := range 8 {
		pushers.Go(func() {
			access := []vars.Access{vars.Write(a), vars.Write(b)}
			for range 1000 {
				if i%2 == 0 {
					slices.Reverse(access)
				}
				e.Push(bg, add, access...)
			}
		})
	}
	pushers.Wait()
	require.NoError(t, e.WaitAll(bg))
	require.Equal(t, 8000, count)
}

func TestPushDoesNotKeepAccess(t *testing.T) {
	e := start(t, engine.Config{})
	gate, other := vars.New("gate"), vars.New("other")
	done := hold(bg, e, "gate", vars.Write(gate))
	outs := make([]vars.Var, 20)
	access := []vars.Access{vars.Read(gate)}
	for i := range outs {
		access = append(access, vars.Write(&outs[i]))
	}
	e.Push(bg, noop, access...)
	for i := range access {
		access[i] = vars.Write(other)
	}
	done(nil)
	require.NoError(t, e.WaitAll(bg))
	require.EqualValues(t, 1, outs[19].Version())
	require.Zero(t, other.Version())
}

func TestEmbeddedVariables(t *testing.T) {
	type byValue struct {
		n int
		vars.Var
	}
	type byPointer struct{ *vars.Var }
	e := start(t, engine.Config{})
	a, b := &byValue{}, byPointer{vars.New("b")}
	e.Push(bg, doing("set", func() { a.n = 7 }), vars.Write(a), vars.Write(b))
	require.NoError(t, e.Wait(bg, b))
	require.Equal(t, 7, a.n)
	require.EqualValues(t, 1, a.Version())
}

func TestOverwriteOfAPartDoesNotHeal(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	e.Push(bg, returning("fail", errBoom), vars.Write(v))
	e.Push(bg, never(t, "patch"), vars.Overwrite(vars.Part(v)))
	requireFailure(t, e.Wait(bg, v), "fail", errBoom)
}
