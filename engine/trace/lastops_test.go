package trace_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// small holds a few hundred ops.
var small = trace.Config{KeepLast: true, MaxBytes: 64 << 10}

var errCrash = errors.New("crash")

func pushMany(ctx context.Context, e *engine.Engine, count int, access ...vars.Access) {
	for i := range count {
		e.Push(ctx, ops.Op{Name: strconv.Itoa(i), Run: emptyOp.Run}, access...)
	}
}

func running(s *trace.Trace) (names []string) {
	for _, span := range s.Spans {
		if span.Phase == trace.PhaseRunning {
			names = append(names, span.Name)
		}
	}
	return names
}

// pushRandom pushes ops of every kind that can be recorded.
func pushRandom(ctx context.Context, e *engine.Engine, random *rand.Rand, variables []vars.Var, count int) {
	for i := range count {
		op := ops.Op{Name: strconv.Itoa(i), Run: emptyOp.Run}
		switch random.IntN(12) {
		case 0:
			op.Priority = []int{-3, 5, math.MaxInt}[random.IntN(3)]
		case 1:
			op.Pool = "io"
		case 2:
			op.Run, op.Async = nil, emptyAsync.Async
		case 3:
			op.Run, op.Async = nil, func(_ context.Context, done callback.Done) { go done(nil) }
		case 4:
			op.Run = func(context.Context) error { return errCrash }
		case 5:
			op.Always, op.OnComplete = true, func(error) {}
		case 6:
			e.Clear(ctx, &variables[random.IntN(len(variables))])
		}
		var access []vars.Access
		for range random.IntN(7) {
			mode := []func(vars.Ref) vars.Access{vars.Read, vars.Read, vars.Write, vars.Overwrite}[random.IntN(4)]
			access = append(access, mode(&variables[random.IntN(len(variables))]))
		}
		e.Push(ctx, op, access...)
	}
}

// An observer keeps the engine off its short ways, so the two profilers watch the same program on two engines.
func TestBothProfilersSeeTheSameOps(t *testing.T) {
	record := func(cfg engine.Config, keepLast bool) (described []string) {
		cfg.Workers, cfg.Pools = 3, map[string]engine.Pool{"io": {}}
		e, err := engine.New(cfg)
		require.NoError(t, err)
		ctx, p := t.Context(), trace.New(e, trace.Config{KeepLast: keepLast, MaxBytes: 4 << 20})
		random, variables := rand.New(rand.NewPCG(1, 2)), make([]vars.Var, 20)
		graph, err := e.Record(ctx, func(ctx context.Context) error {
			pushRandom(ctx, e, random, variables, 100)
			return nil
		})
		require.NoError(t, err)
		before := time.Now()
		p.Start()
		for range 3 {
			pushRandom(ctx, e, random, variables, 200)
			graph.Replay(ctx)
			_ = e.Do(ctx, emptyOp.Run, vars.Read(&variables[0]))
			e.Push(ctx, ops.Op{Name: "no body"}, vars.Write(&variables[1]))
		}
		e.Free(ctx, &variables[2], func() {})
		require.ErrorIs(t, e.Close(ctx), errCrash)

		s := p.Trace()
		require.Zero(t, s.Dropped)
		require.Empty(t, s.Spans)
		for _, ev := range s.Events {
			times := []time.Time{before.Add(-time.Second), ev.Pushed, ev.Started, ev.Returned, ev.Ended, time.Now()}
			require.True(t, slices.IsSortedFunc(times, time.Time.Compare), "%+v", ev)
			described = append(described, fmt.Sprint(ev.ID, ev.Name, ev.After, ev.Priority, ev.Async, ev.Outcome, ev.Err))
		}
		return described
	}
	want := record(engine.Config{}, false)
	require.Equal(t, want, record(engine.Config{}, true))
	require.Equal(t, want, record(engine.Config{ProfileLabels: true}, true))
}

func TestTheLastOpsAreKept(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	// This worker then stays idle, and its chunk is never reused.
	e.Push(ctx, ops.Op{Name: "early", Pool: "io", Run: emptyOp.Run})
	require.NoError(t, e.WaitAll(ctx))
	pushMany(ctx, e, 5000, vars.Write(vars.New("v")))
	require.NoError(t, e.WaitAll(ctx))

	s := p.Trace()
	require.Greater(t, len(s.Events), 350, "the one busy worker has most of the memory")
	require.Equal(t, 5001, len(s.Events)+s.Dropped)
	for i, ev := range s.Events {
		require.Equal(t, strconv.Itoa(5000-len(s.Events)+i), ev.Name)
	}
	require.Len(t, s.CriticalPath(), len(s.Events))
	require.Contains(t, s.Summary(), fmt.Sprintf("after %d that are no longer kept", s.Dropped))
}

func TestTicksBecomeTrueTimes(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	var from, to time.Time
	before := time.Now()
	e.Push(ctx, ops.Op{Name: "spin", Pool: "io", Run: func(context.Context) error {
		for from, to = time.Now(), time.Now(); to.Sub(from) < 20*time.Millisecond; {
			to = time.Now()
		}
		return nil
	}})
	require.NoError(t, e.WaitAll(ctx))
	after := time.Now()
	ev := p.Trace().Events[0]
	const slack = 2 * time.Millisecond
	require.WithinRange(t, ev.Started, before.Add(-slack), from.Add(slack))
	require.WithinRange(t, ev.Ended, to.Add(-slack), after.Add(slack))
	require.Equal(t, []any{"io", 0}, []any{ev.Pool, ev.Worker})
}

func TestACrashOutlastsTheOpsThatItSkips(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	v := vars.New("v")
	e.Push(ctx, taking("backward", 0, errCrash), vars.Write(v))
	pushMany(ctx, e, 5000, vars.Write(v))
	require.ErrorIs(t, e.WaitAll(ctx), errCrash)

	var dump bytes.Buffer
	require.NoError(t, p.Dump(&dump))
	read, err := trace.Read(&dump)
	require.NoError(t, err)
	for _, s := range []*trace.Trace{p.Trace(), read[0]} {
		origin, last := s.Events[0], s.Events[len(s.Events)-1]
		require.Equal(t, []any{"backward", engine.Failed}, []any{origin.Name, origin.Outcome})
		require.Equal(t, []any{"4999", engine.Skipped, origin.Err}, []any{last.Name, last.Outcome, last.Err})
		require.Equal(t, 5001, len(s.Events)+s.Dropped)
		require.Regexp(t, `\nbackward +\S+ +op "backward": crash\n`, s.Summary())
		require.NoError(t, s.WriteDOT(io.Discard))
	}
}

func TestOpsThatHangAreShownHoweverLongAgoTheyStarted(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	var started sync.WaitGroup
	started.Add(3)
	release := make(chan struct{})
	hang := func(ctx context.Context) error {
		started.Done()
		<-release
		return ctx.Err()
	}
	blocked, other := vars.New("blocked"), vars.New("other")
	e.Push(ctx, ops.Op{Name: "sync", Pool: "io", Run: hang}, vars.Write(blocked))
	e.Push(ctx, ops.Op{Name: "not started", Run: emptyOp.Run}, vars.Write(blocked))
	e.Push(ctx, ops.Op{Name: "async", Async: func(ctx context.Context, done callback.Done) { go func() { done(hang(ctx)) }() }})
	go func() { assert.NoError(t, e.Do(ctx, hang)) }()
	started.Wait()
	want := []string{"sync", "async", "do"}
	assert.ElementsMatch(t, want, running(p.Trace()))

	for range 1000 {
		pushMany(ctx, e, 2, vars.Write(other))
		assert.NoError(t, e.Do(ctx, emptyOp.Run, vars.Read(other)))
	}
	s := p.Trace()
	assert.NotZero(t, s.Dropped)
	assert.ElementsMatch(t, want, running(s))
	assert.Regexp(t, `still running +for at least\nsync `, s.Summary())

	close(release)
	require.NoError(t, e.WaitAll(ctx))
	s = p.Trace()
	require.Empty(t, running(s))
	require.Subset(t, names(s.Events), want)
}

func TestTheLastOpsCanBeReadWhileTheyRun(t *testing.T) {
	e, err := engine.New(engine.Config{Workers: 4, Pools: map[string]engine.Pool{"io": {}}})
	require.NoError(t, err)
	ctx, p := t.Context(), trace.New(e, small)
	p.Start()
	var pusher sync.WaitGroup
	var enough atomic.Bool
	pusher.Go(func() {
		for random := rand.New(rand.NewPCG(3, 4)); !enough.Load(); {
			pushRandom(ctx, e, random, make([]vars.Var, 8), 100)
			// This op's worker needs a stand-in.
			e.Push(ctx, ops.Op{Name: "nested", Run: func(ctx context.Context) error {
				v := vars.New("inner")
				pushMany(ctx, e, 3, vars.Write(v))
				return e.Wait(ctx, v)
			}})
			_ = e.WaitAll(ctx)
		}
	})
	for wrapped := 0; wrapped < 30; runtime.Gosched() {
		s := p.Trace()
		wrapped += min(s.Dropped, 1)
		for i, ev := range s.Events {
			assert.True(t, ev.Name != "" && (i == 0 || ev.ID > s.Events[i-1].ID) && (ev.Err == nil) == (ev.Outcome == engine.Succeeded), ev)
		}
	}
	enough.Store(true)
	pusher.Wait()
	require.NoError(t, e.Close(ctx))
	s := p.Trace()
	require.Empty(t, s.Spans)
	require.EqualValues(t, e.Stats().Pushed, len(s.Events)+s.Dropped)
}

func TestTheLastOpsAreThosePushedWhileTheProfilerRuns(t *testing.T) {
	ctx, e, p := start(t, small)
	other := trace.New(e, small)
	v, release := vars.New("v"), make(chan struct{})
	e.Push(ctx, ops.Op{Name: "gate", Run: func(context.Context) error {
		<-release
		return nil
	}}, vars.Write(v))
	graph, err := e.Record(ctx, func(ctx context.Context) error {
		e.Push(ctx, taking("replayed", 0, nil), vars.Write(v))
		return nil
	})
	require.NoError(t, err)
	for i, action := range []func(){p.Resume, p.Start, other.Start, p.Pause, p.Resume, other.Stop, p.Stop} {
		action()
		e.Push(ctx, taking(strconv.Itoa(i), 0, nil), vars.Write(v))
	}
	close(release)
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, []string{"1", "2", "4", "5"}, names(p.Trace().Events))
	require.Equal(t, []string{"2", "3", "4"}, names(other.Trace().Events))

	for _, action := range []func(){p.Start, p.Pause, p.Resume, p.Stop} {
		action()
		graph.Replay(ctx)
		require.NoError(t, e.WaitAll(ctx))
	}
	require.Equal(t, []string{"replayed", "replayed"}, names(p.Trace().Events))
}

func TestAnOpWithMoreVariablesThanAChunkHolds(t *testing.T) {
	ctx, e, p := start(t, trace.Config{KeepLast: true, MaxBytes: 1 << 20})
	p.Start()
	var all []vars.Access
	for range 2000 {
		v := vars.New("gradient")
		e.Push(ctx, emptyOp, vars.Write(v))
		all = append(all, vars.Read(v))
	}
	e.Push(ctx, emptyOp, all...)
	require.NoError(t, e.WaitAll(ctx))
	require.Len(t, p.Trace().Events[2000].After, 2000)
}

func TestAVariableAtTheAddressOfAnOldOneInheritsNothing(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	var v vars.Var
	for range 2 {
		v = vars.Var{}
		pushMany(ctx, e, 2, vars.Write(&v))
		require.NoError(t, e.WaitAll(ctx))
	}
	events := p.Trace().Events
	require.Empty(t, events[2].After)
	require.Equal(t, []uint64{3}, events[3].After)
}

type heavyError struct{ _ [1 << 10]byte }

func (*heavyError) Error() string { return "heavy" }

func TestTheLastOpsKeepFewErrorsAndNoVariablesAlive(t *testing.T) {
	ctx, e, p := start(t, small)
	p.Start()
	var errs []weak.Pointer[heavyError]
	var variables []weak.Pointer[vars.Var]
	for range 1000 {
		err, v := new(heavyError), vars.New("v")
		errs, variables = append(errs, weak.Make(err)), append(variables, weak.Make(v))
		e.Push(ctx, taking("fails", 0, err), vars.Write(v))
	}
	require.Error(t, e.Close(ctx))
	runtime.GC()
	require.Less(t, len(slices.DeleteFunc(errs, func(p weak.Pointer[heavyError]) bool { return p.Value() == nil })), 150)
	require.Empty(t, slices.DeleteFunc(variables, func(p weak.Pointer[vars.Var]) bool { return p.Value() == nil }))
	require.Regexp(t, `fails": heavy\nand \d+ more`, p.Trace().Summary())
}

func TestStartTakesMaxBytes(t *testing.T) {
	const maxBytes = 4 << 20
	_, _, p := start(t, trace.Config{KeepLast: true, MaxBytes: maxBytes})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p.Start()
	runtime.ReadMemStats(&after)
	require.InEpsilon(t, maxBytes, after.TotalAlloc-before.TotalAlloc, 0.02)
}

func TestTheLastSpansAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, e, p := start(t, small)
		p.Start()
		for range 1000 {
			p.AddSpan(trace.Span{Name: "old", Start: time.Now(), End: time.Now()})
		}
		e.Push(ctx, kernel(newQueue(t, mockdevice.Open(t), "compute"), "forward", time.Millisecond))
		require.NoError(t, e.WaitAll(ctx))
		s := p.Trace()
		require.Less(t, len(s.Spans), 200)
		require.Equal(t, 1001, len(s.Spans)+s.Dropped)
		require.Equal(t, "mock:0 compute", s.Spans[len(s.Spans)-1].Queue)
	})
}

func TestAStoredTraceOfTheLastOps(t *testing.T) {
	s := sample(t)
	s.KeptLast, s.Dropped = true, 7
	s.Spans = append(s.Spans, trace.Span{Name: "allreduce\x1b", Phase: trace.PhaseRunning, Start: s.Spans[0].Start, End: s.Spans[0].End})
	requireGolden(t, "v1-last.json", s.WriteJSON)
	stored, err := os.ReadFile("testdata/v1-last.json")
	require.NoError(t, err)
	read, err := trace.Read(bytes.NewReader(stored))
	require.NoError(t, err)
	requireGolden(t, "summary-last.txt", func(w io.Writer) error {
		_, err := io.WriteString(w, read[0].Summary())
		return err
	})
}
