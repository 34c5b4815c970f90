package engine_test

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestADetachedScopeTakesItsFailuresFromClose(t *testing.T) {
	e := start(t, engine.Config{})
	ctx, scope := e.Scope(bg)
	done := hold(ctx, e, "late")
	e.Push(bg, returning("unrelated", errOther))
	var heard error
	scope.Detach(func(err error) { heard = err })
	done(errBoom)
	require.Equal(t, []string{"unrelated"}, failedOps(e.Close(bg)))
	requireFailure(t, heard, "late", errBoom)
}

func TestACrashOutsideOpsIsLogged(t *testing.T) {
	for _, crash := range []func(){func() { panic("ouch") }, runtime.Goexit} {
		e, logs := startLogged(t, engine.Config{Pools: map[string]engine.Pool{"gpu": {Exit: func(int) { crash() }}}})
		_, scope := e.Scope(bg)
		scope.Detach(func(error) { crash() })
		require.NoError(t, e.Close(bg))
		require.Equal(t, 1, logs.FilterMessageSnippet("Exit crashed").Len())
		require.Equal(t, 1, logs.FilterMessageSnippet("detached scope crashed").Len())
	}
}

func TestExitUndoesEveryInit(t *testing.T) {
	var inits, exits atomic.Int32
	pool := engine.Pool{Workers: 1, Exit: func(int) { exits.Add(1) }, Init: func(int) error {
		inits.Add(1)
		return nil
	}}
	e := start(t, engine.Config{Pools: map[string]engine.Pool{"": pool}})
	v := vars.New("v")
	e.Push(bg, doing("takes its worker along", runtime.Goexit))
	e.Push(bg, ops.Op{Name: "needs a stand-in", Run: func(ctx context.Context) error {
		e.Push(ctx, noop, vars.Write(v))
		return e.Wait(ctx, v)
	}})
	require.Len(t, failedOps(e.Close(bg)), 1)
	require.EqualValues(t, []int32{3, 3}, []int32{inits.Load(), exits.Load()})

	_, err := engine.New(engine.Config{Pools: map[string]engine.Pool{
		"good": pool, "bad": {Init: func(int) error { return errBoom }, Exit: pool.Exit},
	}})
	require.ErrorIs(t, err, errBoom)
	require.EqualValues(t, 4, exits.Load())
}

// crowd leaves an engine with many records, which makes its snapshots costly.
func crowd(e *engine.Engine) (release callback.Done) {
	gate := vars.New("gate")
	release = hold(bg, e, "gate", vars.Write(gate))
	for range 4000 {
		e.Push(bg, noop, vars.Read(gate))
	}
	return release
}

func TestWaitsThatGiveUpOnABusyEngineAreCheapAndStillNameOps(t *testing.T) {
	e := start(t, engine.Config{})
	defer crowd(e)(nil)
	a, b := vars.New("a"), vars.New("b")
	ctx, scope := e.Scope(bg)
	defer hold(bg, e, "root", vars.Write(a))(nil)
	e.Push(ctx, returning("next", nil), vars.Read(a), vars.Write(b))

	expired := cancelled(errOther)
	for name, wait := range map[string]func() error{
		"Wait":       func() error { return e.Wait(expired, b) },
		"Scope.Wait": func() error { return scope.Wait(expired) },
		"Do":         func() error { return e.Do(expired, noop.Run, vars.Read(b)) },
	} {
		const waits = 200
		thorough := 0
		for range waits {
			err := wait()
			require.ErrorIs(t, err, errOther)
			if strings.Contains(err.Error(), `held up by op "root" (async, not done)`) {
				thorough++
			} else {
				require.ErrorContains(t, err, `held up by op "next"`, name)
			}
		}
		require.Less(t, thorough, waits/2, name)
	}
}

func TestADeadlockIsFoundOnABusyEngine(t *testing.T) {
	e := start(t, engine.Config{})
	defer crowd(e)(nil)
	results := []vars.Ref{vars.New("a"), vars.New("b")}
	for _, v := range results {
		e.Push(bg, ops.Op{Name: "self", Run: func(ctx context.Context) error { return e.Wait(ctx, v) }}, vars.Write(v))
	}
	for _, v := range results {
		require.ErrorIs(t, e.Wait(bg, v), engine.ErrDeadlock)
	}
}

func TestAnEmbeddedVariableCanBeNamed(t *testing.T) {
	e := start(t, engine.Config{})
	var matrix struct{ vars.Var }
	matrix.SetName("weights")
	e.Free(bg, &matrix, nil)
	require.ErrorContains(t, e.Wait(bg, &matrix), `variable "weights"`)
}
