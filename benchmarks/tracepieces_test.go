package benchmarks

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func sleeping(length time.Duration) ops.Op {
	return ops.Op{Run: func(context.Context) error {
		time.Sleep(length)
		return nil
	}}
}

// recordTwice records on one worker an op, and the same op again as its successor.
func recordTwice(t *testing.T, newOp func(*engine.Engine) ops.Op) Workload {
	var recorded *trace.Trace
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(engine.Config{Workers: 1})
		require.NoError(t, err)
		profiler := trace.New(e, trace.Config{})
		profiler.Start()
		v := vars.New("v")
		e.Push(ctx, newOp(e), vars.Write(v))
		e.Push(ctx, newOp(e), vars.Write(v))
		require.NoError(t, e.Close(ctx))
		recorded = profiler.Trace()
	})
	return fromEvents(t, recorded.Events...)
}

// pushChildren works for a millisecond, and then pushes eight ops into a scope.
func pushChildren(ctx context.Context, e *engine.Engine, child ops.Op) *engine.Scope {
	time.Sleep(ms)
	ctx, scope := e.Scope(ctx)
	for range 8 {
		e.Push(ctx, child)
	}
	return scope
}

func waitingParent(e *engine.Engine, child ops.Op) ops.Op {
	return ops.Op{Run: func(ctx context.Context) error { return pushChildren(ctx, e, child).Wait(ctx) }}
}

func detachingParent(e *engine.Engine, child ops.Op) ops.Op {
	return ops.Op{Async: func(ctx context.Context, done callback.Done) { pushChildren(ctx, e, child).Detach(done) }}
}

func TestAWaitForChildrenShrinksWithMoreWorkers(t *testing.T) {
	for _, parent := range []func(*engine.Engine, ops.Op) ops.Op{waitingParent, detachingParent} {
		w := recordTwice(t, func(e *engine.Engine) ops.Op { return parent(e, sleeping(10*ms)) })
		require.Equal(t, 2*81*ms, predict(t, w, 1, len(w.Ops)), "as long as the recording")
		require.Equal(t, 2*11*ms, predict(t, w, 100, len(w.Ops)), "the second parent follows the children of the first")
		require.NoError(t, CheckOrder(Engine(engine.Config{}), w, 2, len(w.Ops)))

		w = recordTwice(t, func(e *engine.Engine) ops.Op { return parent(e, parent(e, sleeping(10*ms))) })
		require.Equal(t, 2*(1+8*81)*ms, predict(t, w, 1, len(w.Ops)))
		require.Less(t, predict(t, w, 100, len(w.Ops)), 2*81*ms)
	}
}

func TestATransferThatOutlastsTheOpsBesideItKeepsItsWait(t *testing.T) {
	w := recordTwice(t, func(e *engine.Engine) ops.Op {
		return ops.Op{Async: func(ctx context.Context, done callback.Done) {
			pushChildren(ctx, e, sleeping(10*ms))
			time.AfterFunc(100*ms, func() { done(nil) })
		}}
	})
	require.Equal(t, 2*101*ms, predict(t, w, 100, len(w.Ops)))
}

func TestAnyTimesGiveAWorkloadWithNoMoreWorkThanWasRecorded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		moment := func(label string) time.Time { return time.Unix(0, rapid.Int64Range(0, 20).Draw(t, label)) }
		var events []engine.Event
		var work time.Duration
		for i := range rapid.Uint64Range(1, 12).Draw(t, "ops") {
			e := event(i+1, 0, rapid.SliceOfN(rapid.Uint64Max(i), 0, 2).Draw(t, "after")...)
			e.Async, e.StandIn = rapid.Bool().Draw(t, "async"), rapid.Bool().Draw(t, "stand-in")
			e.Pushed, e.Started, e.Returned = moment("pushed"), moment("started"), moment("returned")
			length := time.Duration(rapid.IntRange(0, 20).Draw(t, "length"))
			e.Ended = e.Started.Add(length)
			events, work = append(events, e), work+length
		}
		w := fromEvents(t, events...)
		require.LessOrEqual(t, predict(t, w, 1, len(w.Ops)), work)
		for _, op := range w.Ops {
			require.GreaterOrEqual(t, min(op.length.onWorker, op.length.afterwards), time.Duration(0))
		}
	})
}
