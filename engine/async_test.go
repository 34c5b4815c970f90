package engine_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestAsyncFreesItsWorkerAndHoldsItsVariables(t *testing.T) {
	e := start(t, engine.Config{Workers: 1})
	v, other := vars.New("v"), vars.New("other")
	done := hold(bg, e, "fetch", vars.Write(v))
	e.Push(bg, noop, vars.Write(other))
	require.NoError(t, e.Wait(bg, other))
	require.Zero(t, v.Version())
	done(nil)
	require.NoError(t, e.Wait(bg, v))
	require.EqualValues(t, 1, v.Version())
}

func TestAsyncEndsOnlyWhenItHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		v, release := vars.New("v"), make(chan struct{})
		e.Push(bg, ops.Op{Name: "early", Async: func(_ context.Context, done callback.Done) {
			done(errBoom)
			<-release
		}}, vars.Write(v))
		synctest.Wait()
		require.Zero(t, v.Version())
		close(release)
		requireFailure(t, e.Wait(bg, v), "early", errBoom)
	})
}

func TestALateDoneHarmsNothing(t *testing.T) {
	e, logs := startLogged(t, engine.Config{Workers: 1})
	v := vars.New("v")
	stale := hold(bg, e, "twice", vars.Write(v))
	stale(nil)
	const reuses = 500 // enough for the record to come round again
	for range reuses {
		done := hold(bg, e, "innocent", vars.Write(v))
		stale(errBoom)
		done(nil)
	}
	require.NoError(t, e.Close(bg))
	stale(errBoom)
	require.Equal(t, reuses+1, logs.FilterField(zap.String("op", "twice")).Len())
	require.Equal(t, reuses+1, logs.Len())
}

func TestAPanicEndsAnAsyncOpAtOnce(t *testing.T) {
	e, logs := startLogged(t, engine.Config{})
	var late callback.Done
	e.Push(bg, ops.Op{Name: "p", Async: func(_ context.Context, done callback.Done) {
		late = done
		panic(errBoom)
	}})
	requireFailure(t, e.WaitAll(bg), "p", errBoom)
	late(nil)
	require.Equal(t, 1, logs.FilterMessageSnippet("done was called").Len())
}

func TestDoneRunsNoUserCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v, returned := vars.New("v"), make(chan struct{})
		var done callback.Done
		e.Push(bg, ops.Op{
			Async:      func(_ context.Context, d callback.Done) { done = d },
			OnComplete: func(error) { <-returned },
		}, vars.Write(v))
		e.Push(bg, doing("next", func() { <-returned }), vars.Write(v))
		synctest.Wait()
		done(nil)
		close(returned)
		require.NoError(t, e.WaitAll(bg))
	})
}

func TestOnCompleteRunsBeforeTheVariablesAreReleased(t *testing.T) {
	e := start(t, engine.Config{Workers: 4})
	v := vars.New("v")
	var told []error
	for i, err := range []error{nil, errBoom, nil} {
		op := returning("op", err)
		op.OnComplete = func(err error) {
			assert.EqualValues(t, i, v.Version())
			told = append(told, err)
		}
		e.Push(bg, op, vars.Write(v))
	}
	err := e.Wait(bg, v)
	require.Equal(t, []error{nil, err, err}, told)
}

func TestACrashInOnCompleteIsReported(t *testing.T) {
	for _, crash := range []func(){func() { panic("ouch") }, runtime.Goexit} {
		e := start(t, engine.Config{Workers: 1})
		v := vars.New("v")
		op := noop
		op.OnComplete = func(error) { crash() }
		e.Push(bg, op, vars.Write(v))
		e.Push(bg, noop, vars.Write(v))
		require.NoError(t, e.Wait(bg, v))
		require.ErrorContains(t, e.WaitAll(bg), "OnComplete")
	}
}

func TestCheckedModeFailsADroppedDone(t *testing.T) {
	e := start(t, engine.Config{Checked: true})
	lost, kept := vars.New("lost"), vars.New("kept")
	done := hold(bg, e, "careful", vars.Write(kept))
	e.Push(bg, ops.Op{Name: "forgetful", Async: func(context.Context, callback.Done) {}}, vars.Write(lost))
	require.ErrorContains(t, e.Wait(bg, lost), "done was dropped")
	done(nil)
	require.NoError(t, e.Wait(bg, kept))
}
