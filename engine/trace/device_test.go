package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func newQueue(t *testing.T, d *mockdevice.Device, name string) *device.Queue {
	q, err := d.NewQueue(name)
	require.NoError(t, err)
	return q
}

func kernel(q *device.Queue, name string, length time.Duration) ops.Op {
	return q.Op(name, func(_ context.Context, stream device.Stream) error {
		mockdevice.Launch(stream, func() error {
			time.Sleep(length)
			return nil
		})
		return nil
	})
}

// deviceSample records kernels on two queues, on a simulated clock.
func deviceSample(t *testing.T) (result *trace.Trace) {
	synctest.Test(t, func(t *testing.T) {
		ctx, e, p := start(t, trace.Config{})
		d := mockdevice.Open(t)
		compute, side := newQueue(t, d, "compute"), newQueue(t, d, "side")
		p.Start()
		// Each push comes a moment after the last, which fixes the order of all that happens.
		push := func(op ops.Op, access vars.Access) {
			e.Push(ctx, op, access)
			time.Sleep(time.Millisecond)
		}
		x, y := vars.New("x"), vars.New("y")
		push(kernel(compute, "forward", 4*time.Millisecond), vars.Write(x))
		push(kernel(side, "augment", 2*time.Millisecond), vars.Write(vars.New("batch")))
		push(kernel(compute, "waits in line", 3*time.Millisecond), vars.Write(y))
		push(kernel(side, "waits for y", 3*time.Millisecond), vars.Read(y))
		require.NoError(t, e.WaitAll(ctx))
		result = p.Trace()
	})
	return result
}

// sampleQueues is in the summary of deviceSample.
const sampleQueues = `\nqueue +spans +busy +use\nmock:0 compute +2 +7ms +70%\nmock:0 side +2 +5ms +50%\n`

// threadNames returns the name of the track of each span of a device.
func threadNames(t *testing.T, s *trace.Trace) map[string]string {
	var dump bytes.Buffer
	require.NoError(t, s.WriteJSON(&dump))
	var parsed struct {
		TraceEvents []struct {
			Name, Cat string
			Tid       int
			Args      struct{ Name string }
		}
	}
	require.NoError(t, json.Unmarshal(dump.Bytes(), &parsed))
	threads, bySlice := map[int]string{}, map[string]string{}
	for _, r := range parsed.TraceEvents {
		if r.Cat == "device" {
			bySlice[r.Name] = threads[r.Tid]
		} else if r.Name == "thread_name" {
			threads[r.Tid] = r.Args.Name
		}
	}
	return bySlice
}

func TestEachQueueHasATrackAndItsBusyTime(t *testing.T) {
	s := deviceSample(t)
	require.Equal(t, map[string]string{
		"forward": "mock:0 compute", "waits in line": "mock:0 compute", "augment": "mock:0 side", "waits for y": "mock:0 side",
	}, threadNames(t, s))
	require.Regexp(t, sampleQueues, s.Summary())
	require.Empty(t, trace.Stragglers(s))
	requireGolden(t, "v1-devices.json", s.WriteJSON)
}

func TestQueuesAreReadAndMerged(t *testing.T) {
	stored, err := os.Open("testdata/v1-devices.json")
	require.NoError(t, err)
	defer func() { require.NoError(t, stored.Close()) }()
	traces, err := trace.Read(stored)
	require.NoError(t, err)
	requireGolden(t, "v1-devices.json", traces[0].WriteJSON)

	var merged bytes.Buffer
	other := sample(t)
	require.NoError(t, trace.Merge(&merged, traces[0], other))
	traces, err = trace.Read(&merged)
	require.NoError(t, err)
	require.Regexp(t, sampleQueues, traces[0].Summary())
	require.Equal(t, other.Summary(), traces[1].Summary())
	require.Equal(t, trace.Stragglers(other), trace.Stragglers(traces...))
}

func TestQueuesThatShareANameDoNotShareATrackAndNamesStayText(t *testing.T) {
	const queue = "\"},{\t\x1b[31m"
	at := func(ms int) time.Time { return time.Unix(1, 0).UTC().Add(time.Duration(ms) * time.Millisecond) }
	s := &trace.Trace{Spans: []trace.Span{
		{Name: "a: ", Queue: queue, Start: at(0), End: at(4)},
		{Name: "b", Queue: queue, Start: at(1), End: at(2)},
		{Name: "c", Queue: queue, Start: at(3), End: at(5)},
		{Name: "d", Queue: queue, Start: at(9), End: at(10)},
	}}
	_, tracks := slicesOf(t, s)
	require.Equal(t, []int{1, 2, 2, 1}, tracks)
	require.Equal(t, queue, threadNames(t, s)["b"])
	require.Regexp(t, ` 4 +6ms +60%\n$`, s.Summary())
	require.NotContains(t, s.Summary(), "\x1b")

	var dump bytes.Buffer
	require.NoError(t, s.WriteJSON(&dump))
	read, err := trace.Read(&dump)
	require.NoError(t, err)
	require.Equal(t, s.Spans, read[0].Spans)
}

func spanNames(p *trace.Profiler) (names []string) {
	for _, s := range p.Trace().Spans {
		names = append(names, s.Name)
	}
	return names
}

func TestDeviceWorkGoesToTheProfilersThatRanAtItsPush(t *testing.T) {
	ctx, e, first := start(t, trace.Config{})
	second, q, v := trace.New(e, trace.Config{}), newQueue(t, mockdevice.Open(t), "compute"), vars.New("v")
	release := replaytest.Hold(ctx, e, v)
	for _, step := range []struct {
		action func()
		name   string
	}{
		{func() {}, "before"}, {first.Start, "first"}, {second.Start, "both"}, {first.Pause, "second"},
		{second.Stop, "neither"}, {first.Resume, "resumed"}, {first.Stop, "after"},
	} {
		step.action()
		e.Push(ctx, kernel(q, step.name, 0), vars.Write(v))
	}
	release()
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, []string{"first", "both", "resumed"}, spanNames(first))
	require.Equal(t, []string{"both", "second"}, spanNames(second))
}

// work stands for device work that is started with ctx.
func work(ctx context.Context, name string) {
	if log := devicework.LogOf(ctx); log != nil {
		now := time.Now()
		log(devicework.Span{Name: name, Queue: "q", Start: now, End: now})
	}
}

func TestEveryContextOfAnOpHasTheLog(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	working := func(name string) ops.Op {
		return ops.Op{Always: true, Run: func(ctx context.Context) error {
			work(ctx, name)
			return nil
		}}
	}
	v := vars.New("v")
	replay := replaytest.Record(t, e, func(ctx context.Context) { e.Push(ctx, working("replayed"), vars.Write(v)) })
	replay(ctx)
	p.Start()
	replay(ctx)
	require.NoError(t, e.Do(ctx, working("do").Run, vars.Write(v)))
	require.NoError(t, e.Do(ctx, func(ctx context.Context) error {
		inScope, _ := e.Scope(ctx)
		work(inScope, "scope inside an op")
		return nil
	}))
	e.Push(ctx, taking("load", 0, io.EOF), vars.Write(v))
	e.Push(ctx, working("always"), vars.Write(v))
	require.ErrorIs(t, e.WaitAll(ctx), io.EOF)
	work(ctx, "no op's")
	require.Equal(t, []string{"replayed", "do", "scope inside an op", "always"}, spanNames(p))
}

func TestStagedCopiesAppearOnTracksOfTheirOwn(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	x := mockdevice.Open(t).Empty(tensor.F32, 4)
	p.Start()
	device.Copy(ctx, e, x, tensor.New[float32](4))
	require.NoError(t, e.WaitAll(ctx))
	require.Equal(t, map[string]string{"upload": "mock:0 staging 1"}, threadNames(t, p.Trace()))
}

func TestAGoroutineThatOutlivesOpsFollowsTheRunningProfilers(t *testing.T) {
	ctx, e, p := start(t, trace.Config{})
	type runtime struct{ *engine.Engine }
	ctx = devicework.WithEngine(ctx, runtime{e})
	work(ctx, "before")
	p.Start()
	work(ctx, "during")
	p.Stop()
	require.Nil(t, devicework.LogOf(ctx))
	require.Equal(t, []string{"during"}, spanNames(p))
}
