package engine_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func sized(bytes int64) ops.Op { return ops.Op{Name: "sized", Run: noop.Run, Bytes: bytes} }

func TestABudgetBoundsTheLiveTemporaries(t *testing.T) {
	for name, schedule := range schedules {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := start(t, engine.Config{Workers: 4, MaxPendingBytes: 55, Schedule: schedule})
				sum := vars.New("sum")
				var live atomic.Int32
				var peak int32
				produce := doing("produce", func() { live.Add(1) })
				produce.Bytes = 10
				add := doing("add", func() {
					time.Sleep(time.Millisecond)
					peak = max(peak, live.Load())
				})
				for range 200 {
					v := new(vars.Var)
					e.Push(bg, produce, vars.Overwrite(v))
					e.Push(bg, add, vars.Read(v), vars.Write(sum))
					e.Free(bg, v, func() { live.Add(-1) })
				}
				require.NoError(t, e.WaitAll(bg))
				require.LessOrEqual(t, peak, int32(5))
				if schedule == engine.Parallel {
					require.EqualValues(t, 5, peak)
				}
			})
		})
	}
}

func TestWhatEndsAWaitForBytes(t *testing.T) {
	type stage struct {
		engine *engine.Engine
		done   callback.Done
		cancel context.CancelFunc
	}
	for name, c := range map[string]struct {
		end  func(s stage)
		want error
	}{
		"room":         {func(s stage) { s.done(nil) }, nil},
		"cancellation": {func(s stage) { s.cancel() }, context.Canceled},
		"Close":        {func(s stage) { go s.engine.Close(bg) }, engine.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := start(t, engine.Config{MaxPendingBytes: 10})
				held := vars.New("held")
				done := hold(bg, e, "hold", vars.Write(held))
				defer done(nil)
				e.Push(bg, sized(6), vars.Write(held))
				e.Push(bg, sized(4), vars.Write(held))
				e.Push(bg, noop)

				ctx, cancel := context.WithCancel(bg)
				defer cancel()
				var outcome callback.Future
				go e.Push(ctx, ops.Op{Run: noop.Run, Bytes: 1, OnComplete: outcome.Done})
				synctest.Wait()
				require.EqualValues(t, 4, e.Stats().Pushed)

				c.end(stage{e, done, cancel})
				require.ErrorIs(t, outcome.Wait(bg), c.want)
			})
		})
	}
}

func TestBytesThatWaitingCannotBringBackHoldNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPendingBytes: 10})
		e.Push(bg, sized(math.MaxInt64), vars.Write(vars.New("larger than the budget")))
		e.Push(bg, sized(10), vars.Write(vars.New("never freed")))
		e.Push(bg, ops.Op{Name: "wrong", Bytes: 10})
		e.Push(cancelled(nil), sized(10))
		e.Push(bg, ops.Op{Bytes: 10, Run: func(ctx context.Context) error {
			v := vars.New("inside an op")
			e.Push(ctx, sized(10), vars.Write(v))
			return e.Wait(ctx, v)
		}})
		e.Push(bg, sized(10))
		require.Equal(t, []string{"wrong", "sized"}, failedOps(e.WaitAll(bg)))
	})
}

func TestAReplayWaitsForTheBytesOfAllItsOps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPendingBytes: 10})
		v := vars.New("v")
		g := recordChain(t, e, sized(2), 3, v)
		done := hold(bg, e, "hold", vars.Write(v))
		g.Replay(bg)
		go g.Replay(bg)
		synctest.Wait()
		require.EqualValues(t, 4, e.Stats().Pushed)

		done(nil)
		synctest.Wait()
		require.EqualValues(t, 7, v.Version())
	})
}

func TestNegativeBytesAreAWrongPush(t *testing.T) {
	e := start(t, engine.Config{})
	e.Push(bg, sized(-1))
	require.EqualError(t, e.WaitAll(bg), `op "sized": the op states -1 bytes: want 0 or more`)
}
