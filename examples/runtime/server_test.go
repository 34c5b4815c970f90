package main

import (
	"context"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testFeatures = 16

// serve returns a small server. When the test ends, no failure may be left that its request did not get.
func serve(t *testing.T, limit int) *Server {
	r, err := NewRuntime()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close(context.Background())) })
	s := NewServer(t.Context(), r, limit, testFeatures, 8, 4)
	require.NoError(t, r.engine.WaitAll(t.Context()))
	return s
}

func good(n int) Request {
	request := sample(n)
	request.Features = testFeatures
	return request
}

// expected computes the answer to good(n) with plain loops.
func expected(s *Server, n int) []float32 {
	x := make([]float32, testFeatures)
	randomize(x, uint64(n), 1)
	for depth, l := range s.layers {
		y := slices.Clone(l.bias.data)
		for i, in := range x {
			if depth > 0 {
				in = max(in, 0)
			}
			for j := range y {
				y[j] += in * l.weights.data[i*len(y)+j]
			}
		}
		x = y
	}
	total := 0.0
	for _, score := range x {
		total += math.Exp(float64(score))
	}
	for i, score := range x {
		x[i] = float32(math.Exp(float64(score)) / total)
	}
	return x
}

// stall keeps the device busy until resume is called.
func stall(ctx context.Context, r *Runtime) (resume func()) {
	running, resumed := make(chan struct{}), make(chan struct{})
	r.engine.Push(ctx, r.device.op("stall", func() error {
		close(running)
		<-resumed
		return nil
	}))
	<-running
	return func() { close(resumed) }
}

// wave has 3n requests under way at once, behind a busy device: n fail, n expire and n get their answers.
func wave(t *testing.T, s *Server, n int) {
	bad := []struct {
		request Request
		want    string
	}{
		{Request{testFeatures, func([]float32) error { return errBadInput }}, `op "load input": the input is unreadable`},
		{Request{testFeatures + 1, good(0).Decode}, `op "matmul": cannot multiply 1x17 by 16x8`},
		{Request{testFeatures, func(data []float32) error {
			clear(data)
			data[0] = float32(math.NaN())
			return nil
		}}, `op "softmax": the scores are not finite`},
	}
	resume := stall(t.Context(), s.runtime)
	var all, beforeResuming sync.WaitGroup
	for i := range n {
		all.Go(func() {
			request := bad[i%len(bad)]
			_, err := s.Infer(t.Context(), request.request)
			assert.ErrorContains(t, err, request.want)
		})
	}
	for i := range 2 * n {
		beforeResuming.Add(1)
		all.Go(func() {
			request := good(i)
			if i%2 == 0 {
				defer beforeResuming.Done()
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*10*time.Microsecond)
				defer cancel()
				_, err := s.Infer(ctx, request)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				return
			}
			answer, err := s.Infer(t.Context(), Request{testFeatures, func(data []float32) error {
				defer beforeResuming.Done()
				return request.Decode(data)
			}})
			if assert.NoError(t, err) {
				assert.InDeltaSlice(t, expected(s, i), answer, 1e-5)
			}
		})
	}
	beforeResuming.Wait()
	resume()
	all.Wait()
	for range cap(s.places) { // waits for the ops of the requests that have expired
		s.places <- struct{}{}
	}
	for range cap(s.places) {
		<-s.places
	}
}

func TestFailedAndExpiredRequestsHarmNoOther(t *testing.T) {
	s := serve(t, 3000)
	weights := s.runtime.memory.measure().inUse
	wave(t, s, 1000)
	require.Equal(t, weights, s.runtime.memory.measure().inUse, "every temporary is back in the pool")
}

func TestAPanicFailsOnlyItsRequest(t *testing.T) {
	s := serve(t, 1)
	_, err := s.Infer(t.Context(), Request{testFeatures, func([]float32) error { panic("on the host") }})
	require.ErrorContains(t, err, "on the host")

	result := vars.New("result")
	s.runtime.engine.Push(t.Context(), s.runtime.device.op("kernel", func() error { panic("on the device") }), vars.Write(result))
	require.ErrorContains(t, s.runtime.engine.Wait(t.Context(), result), "on the device")

	answer, err := s.Infer(t.Context(), good(1))
	require.NoError(t, err)
	require.InDeltaSlice(t, expected(s, 1), answer, 1e-5)
}

func TestMemoryStaysFlat(t *testing.T) {
	const n, waves = 100, 20
	heapAfter := func(s *Server, waves int) int {
		for range waves {
			wave(t, s, n)
		}
		runtime.GC()
		runtime.GC() // the second empties the sync.Pools
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	s := serve(t, 3*n)
	before := heapAfter(s, 3)
	// The engine's records and the pool follow the highest backlog, which varies. A leak of one tensor, scope or context
	// for each request would be over 150 bytes.
	require.Less(t, heapAfter(s, waves)-before, 100*3*n*waves)
}

func TestTheCommand(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), strings.Fields("-requests 200 -clients 50 -deadline 1h -short-deadline 0s"), &out))
	require.Contains(t, out.String(), "180 answered, 4 failed, 16 expired")
	require.ErrorContains(t, run(t.Context(), []string{"-clients", "0"}, &out), "-clients is 0")
}

func TestReplayedOpsKeepTheMemoryOfTheirResults(t *testing.T) {
	ctx, r := t.Context(), serve(t, 1).runtime
	before := r.memory.measure().inUse
	var x *Tensor
	graph, err := r.engine.Record(ctx, func(ctx context.Context) error {
		x = r.Load(ctx, "x", 2, 2, func([]float32) error { return nil })
		return nil
	})
	require.NoError(t, err)
	graph.Replay(ctx)
	graph.Replay(ctx)
	x.Free(ctx)
	require.NoError(t, r.engine.WaitAll(ctx))
	require.Equal(t, before, r.memory.measure().inUse)
}
