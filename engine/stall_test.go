package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/vars"
)

func TestAStallSaysWhoWaitsForWhom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, logs := startLogged(t, engine.Config{Workers: 1})
		batch := vars.New("batch")
		done := hold(bg, e, "load", vars.Write(batch))
		release := occupy(bg, e, "hog")
		e.Push(bg, returning("forward", nil), vars.Read(batch))
		e.Push(bg, noop)

		time.Sleep(59 * time.Second)
		require.Zero(t, logs.Len())
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, logs.Len())
		require.Equal(t, map[string]any{
			"for":     time.Minute,
			"pending": int64(4),
			"started": []any{`op "load" (async, not done)`, `op "hog" (running)`},
			"ready":   []any{`op "noop" (ready, in line for the default pool)`},
			"waiting": []any{`op "forward" waits for op "load" on variable "batch"`},
		}, logs.All()[0].ContextMap())

		time.Sleep(8 * time.Minute)
		require.Equal(t, 4, logs.Len(), "at 1, 2, 4 and 8 minutes")
		release()
		done(nil)
		require.NoError(t, e.WaitAll(bg))
	})
}

func TestNoStallReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, logs := startLogged(t, engine.Config{StallWarning: time.Second})
		v := vars.New("v")
		for range 20 {
			e.Push(bg, doing("slow", func() { time.Sleep(900 * time.Millisecond) }), vars.Write(v))
		}
		require.NoError(t, e.WaitAll(bg))
		time.Sleep(time.Hour)
		require.Zero(t, logs.Len(), "neither progress nor idleness is a stall")

		e.Push(bg, doing("slower", func() { time.Sleep(1500 * time.Millisecond) }))
		require.NoError(t, e.WaitAll(bg))
		require.Equal(t, 1, logs.Len(), "the watch resumes after idleness")

		e, logs = startLogged(t, engine.Config{StallWarning: -1})
		e.Push(bg, doing("slow", func() { time.Sleep(time.Hour) }))
		require.NoError(t, e.WaitAll(bg))
		require.Zero(t, logs.Len())
	})
}
