package engine_test

import (
	"context"
	"expvar"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestStats(t *testing.T) {
	e := start(t, engine.Config{Workers: 1, Pools: map[string]engine.Pool{"io": {}}})
	v := vars.New("v")
	e.Push(bg, noop, vars.Write(v))
	e.Push(bg, returning("fail", errBoom), vars.Write(v))
	e.Push(bg, noop, vars.Write(v))
	e.Push(bg, ops.Op{}, vars.Write(v))
	require.Error(t, e.Wait(bg, v))
	defer occupy(bg, e, "hog")()
	e.Push(bg, noop)
	e.Push(bg, ops.Op{Run: noop.Run, Priority: 1})

	published := expvar.Func(func() any { return e.Stats() })
	require.JSONEq(t, `{"pushed":7,"run":2,"failed":2,"skipped":1,"pending":3,"queued":{"":2,"io":0}}`, published.String())
}

func TestObserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1, Pools: map[string]engine.Pool{"io": {}}})
		var mu sync.Mutex
		events := map[string]engine.Event{}
		stop := e.Observe(func(ev engine.Event) {
			mu.Lock()
			defer mu.Unlock()
			events[ev.Name] = ev
		})
		v := vars.New("v")
		e.Push(bg, ops.Op{Name: "fetch", Pool: "io", Async: func(_ context.Context, done callback.Done) {
			time.Sleep(time.Second)
			time.AfterFunc(time.Second, func() { done(nil) })
		}}, vars.Write(v))
		e.Push(bg, returning("read", nil), vars.Read(v))
		require.NoError(t, e.WaitAll(bg))
		e.Push(bg, returning("fail", errBoom), vars.Write(v))
		e.Push(bg, returning("skip", nil), vars.Write(v))
		stop()
		e.Push(bg, returning("unseen", nil))
		err := e.WaitAll(bg)

		require.Len(t, events, 4)
		fetch := events["fetch"]
		require.Equal(t, "io", fetch.Pool)
		require.Equal(t, time.Second, fetch.Returned.Sub(fetch.Started))
		require.Equal(t, 2*time.Second, fetch.Ended.Sub(fetch.Pushed))
		require.Equal(t, []uint64{1, 2}, events["fail"].After, "ops that had ended are listed too")
		require.Equal(t, engine.Failed, events["fail"].Outcome)
		require.Equal(t, engine.Skipped, events["skip"].Outcome)
		require.Same(t, err, events["skip"].Err)
	})
}

func TestProfileLabels(t *testing.T) {
	e := start(t, engine.Config{ProfileLabels: true})
	release := occupy(bg, e, "matmul")
	defer release()
	var profile strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	require.Contains(t, profile.String(), `"op":"matmul"`)
}
