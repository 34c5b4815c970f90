package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gonum.org/v1/gonum/graph/formats/dot"
	"gonum.org/v1/gonum/graph/formats/dot/ast"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var update = flag.Bool("update", false, "rewrite the golden files")

func start(t *testing.T, cfg trace.Config) (context.Context, *engine.Engine, *trace.Profiler) {
	e, err := engine.New(engine.Config{Workers: 1, Pools: map[string]engine.Pool{"io": {}}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	return t.Context(), e, trace.New(e, cfg)
}

func taking(name string, d time.Duration, err error) ops.Op {
	return ops.Op{Name: name, Run: func(context.Context) error {
		time.Sleep(d)
		return err
	}}
}

// sample records a small program on a simulated clock.
func sample(t *testing.T) (result *trace.Trace) {
	synctest.Test(t, func(t *testing.T) {
		ctx, e, p := start(t, trace.Config{Rank: 3})
		p.Start()
		batch, w, grad := vars.New("batch"), vars.New("w"), vars.New("grad")
		e.Push(ctx, ops.Op{Name: "load", Pool: "io", Async: func(_ context.Context, done callback.Done) {
			time.Sleep(time.Millisecond)
			time.AfterFunc(4*time.Millisecond, func() { done(nil) })
		}}, vars.Overwrite(batch))
		e.Push(ctx, taking("init", 2*time.Millisecond, nil), vars.Overwrite(w))
		e.Push(ctx, taking("backward", 3*time.Millisecond, errors.New("not finite")), vars.Read(batch), vars.Read(w), vars.Overwrite(grad))
		e.Push(ctx, taking("step", time.Millisecond, nil), vars.Read(grad), vars.Update(w))
		require.NoError(t, e.Do(ctx, taking("", 2*time.Millisecond, nil).Run, vars.Read(w)))
		p.AddSpan(trace.Span{Name: "grad", Phase: trace.PhaseWait, Start: time.Now(), End: time.Now().Add(time.Millisecond), Last: 0})
		result = p.Trace()
	})
	return result
}

func requireGolden(t *testing.T, name string, write func(io.Writer) error) {
	var got bytes.Buffer
	require.NoError(t, write(&got))
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(path, got.Bytes(), 0o600))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), got.String())
}

func TestFormats(t *testing.T) {
	s := sample(t)
	requireGolden(t, "v1.json", s.WriteJSON)
	requireGolden(t, "graph.dot", s.WriteDOT)
	requireGolden(t, "summary.txt", func(w io.Writer) error {
		_, err := io.WriteString(w, s.Summary())
		return err
	})
	require.Equal(t, []string{"load", "backward", "step", "do"}, names(s.CriticalPath()))
}

func TestAStoredTraceOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	traces, err := trace.Read(bytes.NewReader(stored))
	require.NoError(t, err)
	require.Len(t, traces, 1)
	requireGolden(t, "v1.json", traces[0].WriteJSON)
	requireGolden(t, "graph.dot", traces[0].WriteDOT)
	require.Equal(t, sample(t).Summary(), traces[0].Summary())

	for want, text := range map[string]string{
		"not a whole trace": string(stored[:len(stored)/2]),
		"not a trace of":    `{"traceEvents":[]}`,
		"has format 2":      strings.Replace(string(stored), `Version":1`, `Version":2`, 1),
	} {
		_, err := trace.Read(strings.NewReader(text))
		require.ErrorContains(t, err, want)
	}
}

func TestTheHeaderMayComeLast(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var parts struct{ OtherData, TraceEvents json.RawMessage }
	require.NoError(t, json.Unmarshal(stored, &parts))
	traces, err := trace.Read(strings.NewReader(fmt.Sprintf(`{"traceEvents":%s,"otherData":%s}`, parts.TraceEvents, parts.OtherData)))
	require.NoError(t, err)
	requireGolden(t, "v1.json", traces[0].WriteJSON)
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	const header = `"otherData":{"varflowTraceVersion":1,"dropped":{"0":0}}`
	for text, want := range map[string]string{
		``:                                 "not a whole trace: EOF",
		`[]`:                               "not a JSON object",
		`{` + header:                       "unexpected EOF",
		`{` + header + `,"traceEvents":[`:  "unexpected EOF",
		`{` + header + `,"traceEvents":1}`: "not an array",
		`{` + header + `,"traceEvents":[{"pid":1},{"pid":9},{"pid":8}]}`:     "event 1 is of an unknown rank",
		`{` + header + `,"traceEvents":[{"pid":1,"cat":"op"}]}`:              `event 0: unknown outcome ""`,
		`{` + header + `,"traceEvents":[{"pid":"one"}]}`:                     "not a whole trace: event 0",
		`{"traceEvents":[{"pid":""}],"otherData":{"varflowTraceVersion":2}}`: "has format 2",
	} {
		_, err := trace.Read(strings.NewReader(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestMergeAlignsTheRanks(t *testing.T) {
	first := sample(t)
	later := first.Spans[0].Start.Add(time.Second)
	second := &trace.Trace{Rank: 0, Spans: []trace.Span{{Name: "grad", Phase: trace.PhaseWait, Start: later, End: later.Add(time.Hour)}}}
	var merged bytes.Buffer
	require.NoError(t, trace.Merge(&merged, first, second))
	traces, err := trace.Read(&merged)
	require.NoError(t, err)
	require.Equal(t, time.Second, traces[0].Spans[0].Start.Sub(traces[1].Spans[0].Start))
	require.Regexp(t, `^straggler: rank 0\n.*\n0 +100% +1ms\n$`, trace.Stragglers(traces...))
	require.ErrorContains(t, trace.Merge(io.Discard, first, first), "two traces are of rank 3")
}

func FuzzRead(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.json")
	require.NoError(f, err)
	f.Add(stored)
	f.Fuzz(func(t *testing.T, file []byte) {
		traces, _ := trace.Read(bytes.NewReader(file))
		for _, s := range traces {
			require.NotEmpty(t, s.Summary()+trace.Stragglers(s))
			require.NoError(t, s.WriteDOT(io.Discard))
		}
	})
}

func names(events []engine.Event) (names []string) {
	for _, ev := range events {
		names = append(names, ev.Name)
	}
	return names
}

func TestStartPauseResumeStop(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	for i, action := range []func(){p.Resume, p.Start, p.Pause, p.Resume, p.Resume, p.Stop, p.Resume} {
		action()
		e.Push(ctx, taking(strconv.Itoa(i), 0, nil))
	}
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, []string{"1", "3", "4"}, names(p.Trace().Events))

	p.Start()
	require.Equal(t, "0 ops in 0s\n", p.Trace().Summary())
	var dump bytes.Buffer
	require.NoError(t, p.Dump(&dump))
	require.True(t, json.Valid(dump.Bytes()))
}

func TestMemoryIsBounded(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	p.Configure(trace.Config{MaxBytes: 10_000})
	p.Start()
	for range 1000 {
		e.Push(ctx, taking("op", 0, nil))
	}
	require.NoError(t, e.WaitAll(ctx))
	s := p.Trace()
	require.InDelta(t, 10_000/int(unsafe.Sizeof(engine.Event{})), len(s.Events), 2)
	require.Equal(t, 1000, len(s.Events)+s.Dropped)
	require.Contains(t, s.Summary(), fmt.Sprint(s.Dropped, " more that did not fit"))
}

type timeline struct {
	TraceEvents []struct {
		Ph, Name string
		Tid      int
	}
}

func slicesOf(t *testing.T, s *trace.Trace) (names []string, tracks []int) {
	var dump bytes.Buffer
	require.NoError(t, s.WriteJSON(&dump))
	var parsed timeline
	require.NoError(t, json.Unmarshal(dump.Bytes(), &parsed))
	for _, ev := range parsed.TraceEvents {
		if ev.Ph == "X" {
			names, tracks = append(names, ev.Name), append(tracks, ev.Tid)
		}
	}
	return names, tracks
}

func TestOverlappingCallersGetTracksOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, e, p := start(t, trace.Config{})
		p.Start()
		var callers sync.WaitGroup
		for i := range 3 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * 2 * time.Second)
				assert.NoError(t, e.Do(ctx, taking("", 3*time.Second, nil).Run))
			})
		}
		callers.Wait()
		_, tracks := slicesOf(t, p.Trace())
		require.Equal(t, []int{1, 2, 1}, tracks)
	})
}

func TestNamesStayText(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	p.Start()
	hostile := []string{`"]; 1 -> 2 [x="`, `<b>bold</b>`, `"quoted"`, `back\N\`, "a\tb\n\x1b[31m&amp;"}
	for _, name := range hostile {
		e.Push(ctx, taking(name, 0, nil))
	}
	require.NoError(t, e.WaitAll(ctx))
	s := p.Trace()

	got, _ := slicesOf(t, s)
	require.Equal(t, hostile, got)
	require.NotContains(t, s.Summary(), "\x1b")

	var graph bytes.Buffer
	require.NoError(t, s.WriteDOT(&graph))
	file, err := dot.ParseBytes(graph.Bytes())
	require.NoError(t, err)
	var labels []string
	for _, statement := range file.Graphs[0].Stmts {
		labels = append(labels, statement.(*ast.NodeStmt).Attrs[0].Val)
	}
	require.Equal(t, []string{
		`"\"]; 1 -> 2 [x=\""`, `"<b>bold</b>"`, `"\"quoted\""`, `"back\\N\\"`, "\"a?b\\n?[31m&amp;amp;\"",
	}, labels)
}

func Example() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	profiler := trace.New(e, trace.Config{})
	profiler.Start()

	v := vars.New("v")
	e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error { return io.EOF }}, vars.Write(v))
	e.Push(ctx, ops.Op{Name: "use", Run: func(context.Context) error { return nil }}, vars.Write(v))
	_ = e.Wait(ctx, v)

	for _, ev := range profiler.Trace().CriticalPath() {
		fmt.Println(ev.Name, ev.Outcome)
	}
	// Output:
	// load failed
	// use skipped
}
