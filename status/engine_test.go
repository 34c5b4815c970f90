package status_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/vars"
)

func blockedOp(name string, release <-chan struct{}) ops.Op {
	return ops.Op{Name: name, Run: func(context.Context) error {
		<-release
		return nil
	}}
}

// brief gives each wait as its phase and its name.
func brief(s live.Status) (waits []string) {
	for _, w := range s.Waits {
		waits = append(waits, string(w.Phase)+" "+w.Name)
	}
	return waits
}

func newEngine(t *testing.T, cfg engine.Config) *engine.Engine {
	cfg.Logger = zap.NewNop()
	e, err := engine.New(cfg)
	require.NoError(t, err)
	return e
}

func TestAnEngineThroughItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, e, release := t.Context(), newEngine(t, engine.Config{Workers: 1, Checked: true}), make(chan struct{})
		x, done := vars.New("x"), make(chan callback.Done, 1)
		e.Push(ctx, ops.Op{Name: "bad", Run: func(context.Context) error { return assert.AnError }})
		e.Push(ctx, ops.Op{Name: "fetch", Async: func(_ context.Context, d callback.Done) { done <- d }})
		synctest.Wait()
		e.Push(ctx, blockedOp("load", release), vars.Write(x))
		synctest.Wait()
		e.Push(ctx, blockedOp("after load", release), vars.Read(x))
		e.Push(ctx, blockedOp("starved", release))
		synctest.Wait()

		s, first := e.Status(), time.Now()
		assert.Equal(t, []string{"running load", "async fetch", "queued starved"}, brief(s))
		assert.Contains(t, s.Waits[0].Site, "engine_test.go:")
		s.Waits = nil
		assert.Equal(t, live.Status{Kind: live.KindEngine, ID: s.ID, State: live.StateOpen, Rank: -1, Pending: 4, Ended: 1, Failed: 1}, s)

		closed := make(chan error)
		go func() { closed <- e.Close(ctx) }()
		time.Sleep(3 * time.Second)
		assert.Equal(t, live.StateClosing, e.Status().State)
		assert.Equal(t, first, e.Status().Waits[0].Since)

		close(release)
		(<-done)(nil)
		require.ErrorIs(t, <-closed, assert.AnError)
		assert.Equal(t, live.Status{Kind: live.KindEngine, ID: s.ID, State: live.StateClosed, Rank: -1, Ended: 5, Failed: 1}, e.Status())
	})
}

func TestTheFirstStatusOfAStalledEngineKnowsSinceWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, release, start := newEngine(t, engine.Config{Workers: 2}), make(chan struct{}), time.Now()
		e.Push(t.Context(), blockedOp("early", release))
		time.Sleep(10 * time.Minute)
		e.Push(t.Context(), blockedOp("late", release))
		synctest.Wait()
		s := e.Status()
		require.Equal(t, []string{"running early", "running late"}, brief(s))
		assert.WithinRange(t, s.Waits[0].Since, start, start.Add(30*time.Second))
		assert.Equal(t, time.Now(), s.Waits[1].Since)
		close(release)
		require.NoError(t, e.Close(t.Context()))
	})
}

func TestAnOpThatCloseHasGivenUpOnStaysInTheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, release := newEngine(t, engine.Config{}), make(chan struct{})
		e.Push(t.Context(), blockedOp("hung", release))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, e.Close(ctx), "Close gave up")
		s := e.Status()
		assert.Equal(t, live.StateClosing, s.State)
		assert.Equal(t, []string{"running hung"}, brief(s))
		assert.Equal(t, []live.Status{s}, status.Read().Statuses)

		close(release)
		synctest.Wait()
		assert.Empty(t, status.Read().Statuses)
		require.NoError(t, e.Close(t.Context()))
	})
}

func TestAStatusIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, release := newEngine(t, engine.Config{Workers: 1}), make(chan struct{})
		const pending = 5000
		name := "\xff" + strings.Repeat("é", 10000)
		for range pending {
			e.Push(t.Context(), blockedOp(name, release))
		}
		synctest.Wait()
		s := e.Status()
		assert.Len(t, s.Waits, 16)
		assert.Equal(t, pending-16, s.MoreWaits)
		assert.Equal(t, live.PhaseRunning, s.Waits[0].Phase)
		assert.True(t, utf8.ValidString(s.Waits[0].Name))
		text, err := json.Marshal(s)
		require.NoError(t, err)
		assert.Less(t, len(text), 16*700)
		close(release)
		require.NoError(t, e.Close(t.Context()))
	})
}

func TestAnOpOfAReplaySeesItself(t *testing.T) {
	e, x := newEngine(t, engine.Config{}), vars.New("x")
	var seen []string
	graph, err := e.Record(t.Context(), func(ctx context.Context) error {
		e.Push(ctx, ops.Op{Name: "look", Run: func(context.Context) error {
			seen = brief(e.Status())
			return nil
		}}, vars.Write(x))
		e.Push(ctx, ops.Op{Name: "next", Run: func(context.Context) error { return nil }}, vars.Write(x))
		return nil
	})
	require.NoError(t, err)
	graph.Replay(t.Context())
	require.NoError(t, e.Close(t.Context()))
	assert.Equal(t, []string{"running look"}, seen)
}

func BenchmarkEngineStatus(b *testing.B) {
	e, err := engine.New(engine.Config{Workers: 1})
	require.NoError(b, err)
	release, x := make(chan struct{}), vars.New("x")
	for range 10000 {
		e.Push(b.Context(), blockedOp("op", release), vars.Write(x))
	}
	for b.Loop() {
		e.Status()
	}
	close(release)
	require.NoError(b, e.Close(b.Context()))
}
