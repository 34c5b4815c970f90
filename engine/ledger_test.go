package engine_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestWaitAllReturnsWhatNoWaitHas(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	seen, unseen := vars.New("seen"), vars.New("unseen")
	late := hold(bg, e, "no writes")
	e.Push(bg, returning("seen", errBoom), vars.Write(seen))
	e.Push(bg, returning("unseen", errBoom), vars.Write(unseen))
	e.Push(bg, never(t, "skip"), vars.Write(unseen))
	require.Error(t, e.Wait(bg, seen))
	late(errBoom)
	require.Equal(t, []string{"no writes", "unseen"}, failedOps(e.WaitAll(bg)))
	require.NoError(t, e.WaitAll(bg))

	e.Push(bg, returning("last", errBoom))
	requireFailure(t, e.Close(bg), "last", errBoom)
}

func TestAFailureInsideAReturnedErrorIsReported(t *testing.T) {
	for _, earlier := range []int{0, 100} {
		e := start(t, engine.Config{})
		for range earlier {
			e.Push(bg, returning("earlier", errOther))
		}
		in, out := vars.New("in"), vars.New("out")
		e.Push(bg, returning("load", errBoom), vars.Write(in))
		e.Push(bg, ops.Op{Name: "wrap", Always: true, Run: func(ctx context.Context) error {
			return fmt.Errorf("because: %w", ops.InputErr(ctx))
		}}, vars.Read(in), vars.Write(out))
		require.ErrorIs(t, e.Wait(bg, out), errBoom)

		err := e.WaitAll(bg)
		require.Len(t, failedOps(err), earlier)
		require.NotContains(t, fmt.Sprint(err), "more ops")
	}
}

func TestAFailurePassedThroughOnCompleteIsReported(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	inner := returning("inner", errBoom)
	inner.OnComplete = hold(bg, e, "outer", vars.Write(v))
	e.Push(bg, inner)
	requireFailure(t, e.Wait(bg, v), "outer", errBoom)
	require.NoError(t, e.WaitAll(bg))
}

func TestFailuresPast100AreCounted(t *testing.T) {
	e := start(t, engine.Config{Workers: 4})
	outs := make([]vars.Var, 250)
	var want []string
	for i := range outs {
		e.Push(bg, returning(strconv.Itoa(i), errBoom), vars.Write(&outs[i]))
		want = append(want, strconv.Itoa(i))
	}
	require.Error(t, e.Wait(bg, &outs[249]))
	err := e.WaitAll(bg)
	require.Equal(t, want[:100], failedOps(err))
	require.ErrorContains(t, err, "149 more ops failed")

	require.Error(t, e.Wait(bg, &outs[200]))
	require.NoError(t, e.WaitAll(bg))
}

func TestScopeWaitsOnlyForItsOwn(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	defer hold(bg, e, "stranger")(nil)
	e.Push(bg, returning("stranger's failure", errOther))
	shared := vars.New("shared")
	e.Push(bg, returning("weights", errBoom), vars.Write(shared))
	require.Error(t, e.Wait(bg, shared))

	ctx, scope := e.Scope(bg)
	for range 3 {
		e.Push(ctx, never(t, "skipped"), vars.Read(shared))
	}
	e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
		inner, _ := e.Scope(ctx)
		e.Push(inner, returning("grandchild", errBoom))
		return nil
	}})
	require.Equal(t, []string{"weights", "grandchild"}, failedOps(scope.Wait(bg)))
	require.NoError(t, scope.Wait(bg))
}

func TestScopeWaitCountsAsAWait(t *testing.T) {
	e := start(t, engine.Config{})
	ctx, scope := e.Scope(bg)
	e.Push(ctx, returning("first", errBoom))
	require.Error(t, scope.Wait(ctx))
	require.NoError(t, e.WaitAll(bg))

	e.Push(ctx, returning("second", errBoom))
	require.Error(t, e.WaitAll(bg))
	requireFailure(t, scope.Wait(ctx), "second", errBoom)
}

func TestManyScopesShareAnEngine(t *testing.T) {
	e := start(t, engine.Config{Workers: 4, MaxPending: 32})
	weights := vars.New("weights")
	var requests sync.WaitGroup
	for i := range 500 {
		requests.Go(func() {
			ctx, scope := e.Scope(bg)
			var want error
			if i%3 == 0 {
				want = fmt.Errorf("request %d", i)
			}
			v, ran := vars.New("v"), false
			e.Push(ctx, returning("first", want), vars.Read(weights), vars.Overwrite(v))
			e.Push(ctx, doing("second", func() { ran = true }), vars.Read(v))
			assert.ErrorIs(t, scope.Wait(ctx), want)
			assert.Equal(t, want == nil, ran)
		})
	}
	requests.Wait()
	require.NoError(t, e.WaitAll(bg))
}
