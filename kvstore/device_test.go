package kvstore_test

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// The random programs on devices cover the combinations of calls, modes and places. This file has what they cannot see.

// onHost waits for a tensor that must be good, and returns a host copy of it.
func (f fixture) onHost(ctx context.Context, x *tensor.Tensor) *tensor.Tensor {
	f.t.Helper()
	assert.NoError(f.t, f.e.Wait(ctx, x))
	return mockdevice.Download(f.t, x)
}

// inexact returns values whose sums depend on their order.
func inexact(seed int, dtype tensor.DType, n int) *tensor.Tensor {
	wide := make([]float64, n)
	for i := range wide {
		wide[i] = float64((i*7919+seed*104729)%2003-1001) / 37
	}
	x := tensor.Zeros(dtype, n)
	kernel.Convert(x.Buffer(), tensor.BufferOf(wide), 1)
	return x
}

func TestValuesOnSeveralDevicesAreSummedWithTheHostsBits(t *testing.T) {
	const n = staging.PieceBytes/4 + 5 // three or four pieces of each value
	for _, dtype := range []tensor.DType{tensor.F16, tensor.BF16, tensor.F32} {
		ctx, f := start(t, nil)
		w, first, second := worker{fixture: f}, mockdevice.Open(t), mockdevice.Open(t)
		a, b, c := inexact(1, dtype, n+1), inexact(2, dtype, n), inexact(3, dtype, n)
		want := tensor.Zeros(dtype, n)
		w.InitTable(ctx, "w", dtype, n)
		w.Push(ctx, "w", a.Slice(1, n+1), b, c, b)
		w.Pull(ctx, "w", want)
		require.NoError(t, w.e.Wait(ctx, want))

		outs := []*tensor.Tensor{second.Empty(dtype, n), tensor.Zeros(dtype, n), first.Empty(dtype, n+3).Slice(3, n+3)}
		w.InitTable(ctx, "w", dtype, n)
		w.Push(ctx, "w", first.Upload(a).Slice(1, n+1), b, second.Upload(c), first.Upload(b))
		w.Pull(ctx, "w", outs...)
		for _, out := range outs {
			w.same(ctx, want, w.onHost(ctx, out))
		}
	}
}

func TestABroadcastBetweenDevicesKeepsEveryDType(t *testing.T) {
	inEachMode(t, func(ctx context.Context, w worker) {
		d := mockdevice.Open(w.t)
		for _, dtype := range tensortest.StoredDTypes() {
			x := d.Upload(tensortest.Noise(w.g.Rank(), dtype, 3, 7))
			w.Broadcast(ctx, dtype.String(), x, x)
			w.same(ctx, tensortest.Noise(0, dtype, 3, 7), w.onHost(ctx, x))
		}
	})
}

func TestAPushPullBetweenOverlappingViewsOfADevice(t *testing.T) {
	ctx, f := start(t, nil)
	both := mockdevice.Open(t).Upload(tensor.Wrap([]float32{1, 2, 3, 4}))
	f.InitTable(ctx, "w", tensor.F32, 3)
	f.PushPull(ctx, "w", both.Slice(1, 4), both.Slice(0, 3))
	assert.Equal(t, []float32{1, 1, 2, 3}, tensor.Data[float32](f.onHost(ctx, both)))
}

func TestASplitKeyWithNoUpdaterIsSummedInRankOrderWhereverItsValuesAre(t *testing.T) {
	cluster(t, 3, kvstore.Config{}, func(ctx context.Context, w worker) {
		d := mockdevice.Open(w.t)
		src, dst := filled([]float32{1e16, -1e16, 1}[w.g.Rank()], splitElements), filled(0, splitElements)
		if w.g.Rank() != 0 {
			src = d.Upload(src)
		}
		if w.g.Rank() != 1 {
			dst = d.Empty(tensor.F32, splitElements)
		}
		w.InitTable(ctx, "w", tensor.F32, splitElements)
		w.PushPull(ctx, "w", dst, src)
		w.has(ctx, w.onHost(ctx, dst), 1)
		w.holds(ctx, "w", 1, splitElements)
	})
}

// moved returns what a device does for some calls.
func (f fixture) moved(ctx context.Context, d *mockdevice.Device, calls func()) mockdevice.Counts {
	before := d.Mock.Counts()
	calls()
	assert.NoError(f.t, f.e.WaitAll(ctx))
	after := d.Mock.Counts()
	return mockdevice.Counts{
		Copies: after.Copies - before.Copies, Uploaded: after.Uploaded - before.Uploaded, Downloaded: after.Downloaded - before.Downloaded,
	}
}

func TestOnlyTheRowsThatAreAskedForCrossToADevice(t *testing.T) {
	const height, width, rowBytes, indexBytes = 10_000, 100, 400, 5 * 4
	cluster(t, 2, kvstore.Config{Updater: doublingRows{}}, func(ctx context.Context, w worker) {
		d := mockdevice.Open(w.t)
		// The shares meet between rows 4,999 and 5,000.
		indices, rows := d.Upload(tensor.Wrap([]int32{5000, 7, 4999, 7, 8})), d.Upload(filled(1, 5, width))
		table := d.Empty(tensor.F32, height, width)
		w.InitTable(ctx, "t", tensor.F32, height, width)

		assert.Equal(t, mockdevice.Counts{Copies: 2, Downloaded: indexBytes + 5*rowBytes},
			w.moved(ctx, d, func() { w.PushRows(ctx, "t", rows, indices) }))
		assert.Equal(t, mockdevice.Counts{Copies: 2, Downloaded: indexBytes, Uploaded: 5 * rowBytes},
			w.moved(ctx, d, func() { w.LookUpRows(ctx, "t", rows, indices) }))
		assert.Equal(t, []float32{4, 8, 4, 8, 4}, slices.Compact(tensor.Data[float32](w.onHost(ctx, rows))))

		clearing := w.moved(ctx, d, func() { assert.NoError(t, staging.Clear(ctx, d.Empty(tensor.F32, height, width).Buffer())) })
		assert.Less(t, clearing.Uploaded, height*rowBytes/10)
		// Rows 7 and 8 go in one copy.
		assert.Equal(t, mockdevice.Counts{Copies: 1 + clearing.Copies + 3, Downloaded: indexBytes, Uploaded: clearing.Uploaded + 4*rowBytes},
			w.moved(ctx, d, func() { w.PullRows(ctx, "t", table, indices) }))
		want := filled(0, height, width)
		for row, x := range map[int]float64{7: 8, 8: 4, 4999: 4, 5000: 4} {
			kernel.Fill(want.Slice(row, row+1).Buffer(), x)
		}
		w.same(ctx, want, w.onHost(ctx, table))
	})
}

func TestReplayedCallsTakeWhatTheDeviceHoldsThen(t *testing.T) {
	for _, mode := range syncModes {
		cluster(t, 2, kvstore.Config{Mode: mode, Updater: twice}, func(ctx context.Context, w worker) {
			d := mockdevice.Open(w.t)
			grad, weights, row := d.Empty(tensor.F32, 3, 1), d.Empty(tensor.F32, 3, 1), d.Empty(tensor.F32, 1, 1)
			index := d.Empty(tensor.I32, 1)
			w.Init(ctx, "w", d.Zeros(tensor.F32, 3, 1))
			step := replaytest.Record(w.t, w.e, func(ctx context.Context) {
				w.PushPull(ctx, "w", weights, grad)
				w.LookUpRows(ctx, "w", row, index)
			})
			for i, want := range [][]float32{{4, 8, 12}, {12, 24, 36}, {24, 48, 72}} {
				k := float32(i + 1)
				device.Copy(ctx, w.e, grad, tensor.Wrap([]float32{k, 2 * k, 3 * k}, 3, 1))
				device.Copy(ctx, w.e, index, tensor.Wrap([]int32{int32(i)}))
				step(ctx)
				assert.Equal(t, want, tensor.Data[float32](w.onHost(ctx, weights)))
				w.has(ctx, w.onHost(ctx, row), want[i])
			}
		})
	}
}

func TestPageLockedMemoryDoesNotGrowWithTheOpenCalls(t *testing.T) {
	const keys, elements = 100, 4 << 10
	ctx, f := start(t, nil)
	d := mockdevice.Open(t)
	values := make([]*tensor.Tensor, keys)
	for i := range values {
		values[i] = d.Empty(tensor.F32, elements)
		f.InitTable(ctx, strconv.Itoa(i), tensor.F32, elements)
	}
	sevens := d.Upload(filled(7, elements))
	oneCopy := d.Stats().PeakPageLocked
	release := replaytest.Hold(ctx, f.e, sevens)
	for i, x := range values {
		f.PushPull(ctx, strconv.Itoa(i), x, sevens)
	}
	release()
	require.NoError(t, f.e.WaitAll(ctx))
	assert.LessOrEqual(t, d.Stats().PeakPageLocked, 4*oneCopy)
	f.has(ctx, f.onHost(ctx, values[keys-1]), 7)
}

func TestAKeyReusesItsHostMemory(t *testing.T) {
	const elements, rounds = 100_000, 20
	ctx, f := start(t, twice)
	x := mockdevice.Open(t).Zeros(tensor.F32, elements)
	f.Init(ctx, "w", x)
	allocatedAfterRounds := func(n int) uint64 {
		for range n {
			f.PushPull(ctx, "w", x, x)
			f.Pull(ctx, "w", x)
		}
		require.NoError(t, f.e.WaitAll(ctx))
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.TotalAlloc
	}
	warm := allocatedAfterRounds(2)
	assert.Less(t, allocatedAfterRounds(rounds)-warm, uint64(rounds*elements), "a quarter of the key's bytes in each round")
}

func TestTheStoresCopiesAreTraced(t *testing.T) {
	ctx, f := start(t, nil)
	x := mockdevice.Open(t).Upload(filled(1, 2))
	f.InitTable(ctx, "w", tensor.F32, 2)
	profiler := trace.New(f.e, trace.Config{})
	profiler.Start()
	f.PushPull(ctx, "w", x, x)
	require.NoError(t, f.e.WaitAll(ctx))
	profiler.Stop()
	var names []string
	for _, span := range profiler.Trace().Spans {
		assert.Contains(t, span.Queue, "mock:0")
		names = append(names, span.Name)
	}
	assert.Equal(t, []string{"download", "upload"}, names)
}
