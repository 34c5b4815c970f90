package benchmarks

import (
	"bytes"
	"context"
	"os"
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

const (
	ms = time.Millisecond
	// storedTrace was written by the first release.
	storedTrace = "../engine/trace/testdata/v1.json"
)

func predict(t require.TestingT, w Workload, workers, n int) time.Duration {
	predicted, err := Predict(w, workers, n)
	require.NoError(t, err)
	return predicted
}

// event is an op of the default pool that has held its worker for length.
func event(id uint64, length time.Duration, after ...uint64) engine.Event {
	start := time.Unix(0, 0)
	return engine.Event{ID: id, Name: "op", After: after, Started: start, Returned: start.Add(length), Ended: start.Add(length)}
}

func fromEvents(t require.TestingT, events ...engine.Event) Workload {
	w, err := FromTrace(&trace.Trace{Events: events})
	require.NoError(t, err)
	return w
}

func TestAStoredTraceBecomesAWorkload(t *testing.T) {
	stored, err := os.ReadFile(storedTrace)
	require.NoError(t, err)
	traces, err := trace.Read(bytes.NewReader(stored))
	require.NoError(t, err)
	w, err := FromTrace(traces[0])
	require.NoError(t, err)

	require.Equal(t, [][]int{{}, {}, {0, 1}, {1, 2}, {3}}, followed(t, w))
	require.Equal(t, []time.Duration{ms, 2 * ms, 3 * ms, 0, 2 * ms}, lengths(w))
	require.Equal(t, map[string]int{"io": 1}, w.Pools)
	require.Equal(t, 4*ms, w.Ops[0].length.afterwards)
	require.Equal(t, 10*ms, predict(t, w, 1, 5), "as long as the recording")
	for _, s := range append(Schedulers(), Replayed(engine.Config{})) {
		require.NoError(t, errorOf(Measure(s, w, 2, len(w.Ops))), s.Name)
	}
}

func TestARecordingKeepsItsPrioritiesAndAsyncOps(t *testing.T) {
	var recorded *trace.Trace
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(engine.Config{Workers: 1})
		require.NoError(t, err)
		v := vars.New("v")
		e.Push(ctx, empty, vars.Write(v)) // The trace names it as a predecessor, and does not have it.
		profiler := trace.New(e, trace.Config{})
		profiler.Start()
		e.Push(ctx, ops.Op{Priority: 3, Async: func(_ context.Context, done callback.Done) {
			time.AfterFunc(time.Second, func() { done(nil) })
		}}, vars.Write(v))
		e.Push(ctx, ops.Op{Priority: -1, Run: empty.Run}, vars.Read(v))
		e.Push(ctx, ops.Op{Run: empty.Run, Pool: "unknown"})
		e.Free(ctx, v, func() {})
		require.ErrorContains(t, e.Close(ctx), "unknown")
		recorded = profiler.Trace()
	})
	w, err := FromTrace(recorded)
	require.NoError(t, err)
	require.Equal(t, [][]int{{}, {0}, {}, {0, 1}}, followed(t, w))
	require.Equal(t, []int{3, -1}, []int{w.Ops[0].Priority, w.Ops[1].Priority})

	synctest.Test(t, func(t *testing.T) {
		// Only the wait of the async op moves this clock.
		result, err := Measure(Engine(engine.Config{}), w, 1, 2*len(w.Ops))
		require.NoError(t, err)
		require.InDelta(t, float64(time.Second), result.NsPerOp*float64(len(w.Ops)), 1)
	})
}

func TestFromTraceRefusesWhatNoEngineRecords(t *testing.T) {
	for want, events := range map[string][]engine.Event{
		"has no ops":            nil,
		"is not in push order":  {event(2, 1), event(2, 1)},
		"ends before it starts": {event(1, -1)},
		"over ten years":        {event(1, maxTraceWork), event(2, 1)},
	} {
		require.ErrorContains(t, errorOf(FromTrace(&trace.Trace{Events: events})), want)
	}
	require.Error(t, errorOf(FromTrace(nil)))
	require.Equal(t, [][]int{{}, {0}}, followed(t, fromEvents(t, event(1, 1, 1, 2), event(2, 1, 1, 7, 1))))
}

func TestPredictHonoursPrioritiesPoolsAndAsyncOps(t *testing.T) {
	// The third op holds up a long one, so it pays to run it first.
	w := fromEvents(t, event(1, ms), event(2, ms), event(3, ms), event(4, 5*ms, 3))
	require.Equal(t, 7*ms, predict(t, w, 2, 4))
	w.Ops[2].Priority = 1
	require.Equal(t, 6*ms, predict(t, w, 2, 4))
	require.Equal(t, 2*6*ms+ms, predict(t, w, 2, 2*4+2))

	transfer := func(id uint64) engine.Event {
		e := event(id, ms)
		e.Pool, e.Async, e.Ended = "io", true, e.Started.Add(10*ms)
		return e
	}
	w = fromEvents(t, transfer(1), transfer(2), transfer(3), event(4, ms, 1, 2, 3))
	require.Equal(t, 13*ms, predict(t, w, 100, 4))
	w.Pools["io"] = 3
	require.Equal(t, 11*ms, predict(t, w, 1, 4))
}

func TestPredictOrdersOpsByTheirVariables(t *testing.T) {
	lasting := func(w Workload) Workload { return w.WithWork(ms, Work{}) }
	require.Equal(t, 10*ms, predict(t, lasting(Chain()), 8, 10))
	require.Equal(t, 256*ms, predict(t, lasting(Independent()), 8, 2048))
	require.Equal(t, 2*(1+8)*ms, predict(t, lasting(Fan()), 8, 2*65))
	require.Equal(t, 10*ms, predict(t, lasting(Workload{Ops: []Op{{}, {}}, Trip: true}), 8, 10))
	require.Zero(t, predict(t, Stencil(), 8, 100))

	require.ErrorContains(t, errorOf(Predict(lasting(Chain()).Doing(func() {}), 1, 1)), "unknown length")
	require.ErrorContains(t, errorOf(Predict(Chain(), 1, 1e9)), "too many")
	require.ErrorContains(t, errorOf(Predict(Chain(), 0, 1)), "0 workers")
	require.ErrorContains(t, errorOf(Predict(Trip().WithWork(time.Hour, Work{}), 1, 1e9)), "centuries")
}

func TestPredictNoticesWorkThatWasReplaced(t *testing.T) {
	for _, w := range []Workload{
		Workload{Ops: []Op{{}, {}}}.WithWork(ms, Work{Imbalance: 1}),
		Workload{Ops: []Op{{}, {}}}.WithWork(ms, Work{WorkingSetBytes: 64, Imbalance: 1}),
		fromEvents(t, event(1, 750*time.Microsecond), event(2, 1250*time.Microsecond)),
	} {
		first := w.Ops[0]
		for _, other := range []Op{{Run: func() {}}, {Async: func(done func()) { done() }}, w.Ops[1]} {
			w.Ops[0].Run, w.Ops[0].Async = other.Run, other.Async
			require.ErrorContains(t, errorOf(Predict(w, 1, 2)), "unknown length")
		}
		w.Ops[0].Run = nil
		require.Equal(t, w.Ops[1].length.onWorker, predict(t, w, 1, 2))
		w.Ops[0] = first
		require.Equal(t, 2*ms, predict(t, w, 1, 2))
	}
}

// Graham has shown that a scheduler which leaves no worker idle beside a ready op stays within these bounds.
func TestPredictLiesWithinGrahamsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var recorded trace.Trace
		var work, path time.Duration
		for i := range rapid.Uint64Range(1, 30).Draw(t, "ops") {
			length := time.Duration(rapid.IntRange(0, 100).Draw(t, "length"))
			e := event(i+1, length, rapid.SliceOfN(rapid.Uint64Max(i), 0, 3).Draw(t, "after")...)
			e.Priority = rapid.IntRange(-1, 1).Draw(t, "priority")
			recorded.Events, work = append(recorded.Events, e), work+length
		}
		for _, e := range recorded.CriticalPath() {
			path += e.Ended.Sub(e.Started)
		}
		w := fromEvents(t, recorded.Events...)
		workers := rapid.IntRange(1, 8).Draw(t, "workers")
		share := work / time.Duration(workers)
		require.GreaterOrEqual(t, predict(t, w, workers, len(w.Ops)), max(share, path))
		require.LessOrEqual(t, predict(t, w, workers, len(w.Ops)), share+path)
		require.Equal(t, work, predict(t, w, 1, len(w.Ops)))
		require.Equal(t, path, predict(t, w, len(w.Ops), len(w.Ops)))
	})
}

func FuzzFromTrace(f *testing.F) {
	stored, err := os.ReadFile(storedTrace)
	require.NoError(f, err)
	f.Add(stored)
	f.Fuzz(func(t *testing.T, file []byte) {
		traces, _ := trace.Read(bytes.NewReader(file))
		for _, recorded := range traces {
			if w, err := FromTrace(recorded); err == nil {
				require.GreaterOrEqual(t, predict(t, w, 2, len(w.Ops)), time.Duration(0))
			}
		}
	})
}
