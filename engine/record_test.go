package engine_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestRecordRunsNothingAndKeepsNoSlice(t *testing.T) {
	e := start(t, engine.Config{})
	a, b := vars.New("a"), vars.New("b")
	access := []vars.Access{vars.Write(a)}
	g := record(t, e, func(ctx context.Context) {
		e.Push(ctx, noop, access...)
		access[0] = vars.Write(b)
	})
	require.Zero(t, e.Stats().Pushed)

	g.Replay(bg)
	require.NoError(t, e.WaitAll(bg))
	require.Equal(t, []uint64{1, 0}, []uint64{a.Version(), b.Version()})
}

func TestWhatCannotBeRecorded(t *testing.T) {
	e, other := start(t, engine.Config{}), start(t, engine.Config{})
	v := vars.New("v")
	_, scope := e.Scope(bg)
	inner := record(t, e, func(ctx context.Context) { e.Push(ctx, never(t, "inner")) })
	derive := context.WithoutCancel
	for _, c := range []struct {
		want string
		call func(ctx context.Context)
	}{
		{"Wait cannot be recorded", func(ctx context.Context) { assert.Error(t, e.Wait(ctx, v)) }},
		{"Wait cannot be recorded", func(ctx context.Context) { assert.Error(t, e.Wait(derive(ctx), v)) }},
		{"WaitAll cannot be recorded", func(ctx context.Context) { assert.Error(t, e.WaitAll(ctx)) }},
		{"WaitAll cannot be recorded", func(ctx context.Context) { assert.Error(t, other.WaitAll(ctx)) }},
		{"Scope.Wait cannot be recorded", func(ctx context.Context) { assert.Error(t, scope.Wait(ctx)) }},
		{"Do cannot be recorded", func(ctx context.Context) { assert.Error(t, e.Do(ctx, never(t, "do").Run)) }},
		{"Close cannot be recorded", func(ctx context.Context) { assert.Error(t, e.Close(ctx)) }},
		{"Free cannot be recorded", func(ctx context.Context) { e.Free(ctx, v, func() { t.Error("freed") }) }},
		{`op "x" cannot be recorded: its context is derived`, func(ctx context.Context) { e.Push(derive(ctx), never(t, "x")) }},
		{`op "x" cannot be recorded: its context is derived`, func(ctx context.Context) {
			ctx, _ = e.Scope(ctx)
			e.Push(ctx, never(t, "x"))
		}},
		{"its context is derived", func(ctx context.Context) { inner.Replay(derive(ctx)) }},
		{"AtReplay: nil function", func(ctx context.Context) { ops.AtReplay(ctx, nil) }},
	} {
		g, err := e.Record(bg, func(ctx context.Context) error {
			c.call(ctx)
			return nil
		})
		require.ErrorContains(t, err, c.want)
		require.Nil(t, g)
	}
	require.Zero(t, e.Stats().Pushed)
	e.Push(bg, noop, vars.Write(v))
	require.NoError(t, e.WaitAll(bg), "the engine is open, and v is not freed")
}

func TestRecordReturnsItsFunctionsErrorAndTheRefusal(t *testing.T) {
	e := start(t, engine.Config{})
	_, err := e.Record(bg, func(context.Context) error { return errBoom })
	require.Equal(t, errBoom, err)

	_, err = e.Record(bg, e.WaitAll)
	require.Len(t, lines(err), 1)

	_, err = e.Record(bg, func(ctx context.Context) error {
		_ = e.WaitAll(ctx)
		return errBoom
	})
	require.ErrorIs(t, err, errBoom)
	require.ErrorContains(t, err, "WaitAll cannot be recorded")

	_, err = e.Record(bg, nil)
	require.EqualError(t, err, "Record: nil function")
}

func TestOnlyRecordsContextRecordsAndOnlyUntilItReturns(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	var kept context.Context
	g := record(t, e, func(ctx context.Context) {
		kept = ctx
		e.Push(bg, noop, vars.Write(v))
		require.NoError(t, e.Wait(bg, v))
	})
	e.Push(kept, noop, vars.Write(v))
	require.False(t, ops.AtReplay(kept, func(context.Context) { t.Error("kept") }))
	g.Replay(bg)
	new(engine.Graph).Replay(bg)
	require.NoError(t, e.WaitAll(kept))
	require.EqualValues(t, 2, v.Version())
}

func TestARecordingHoldsReplaysAndOtherEnginesPushes(t *testing.T) {
	e, other := start(t, engine.Config{}), start(t, engine.Config{})
	here, there := vars.New("here"), vars.New("there")
	var calls int
	inner := record(t, e, func(ctx context.Context) {
		e.Push(ctx, noop, vars.Write(here))
		ops.AtReplay(ctx, func(context.Context) { calls++ })
	})
	outer := record(t, e, func(ctx context.Context) {
		inner.Replay(ctx)
		other.Push(ctx, noop, vars.Write(there))
		inner.Replay(ctx)
	})
	require.Zero(t, calls)

	for range 3 {
		outer.Replay(bg)
	}
	require.NoError(t, errors.Join(e.WaitAll(bg), other.WaitAll(bg)))
	require.Equal(t, 6, calls)
	require.EqualValues(t, 6, here.Version())
	require.EqualValues(t, 3, there.Version())
}
