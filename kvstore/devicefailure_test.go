package kvstore_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// deviceFailure is a way in which a device fails the next use of a tensor.
type deviceFailure struct {
	text string // of the error
	// spoil returns a tensor like x, on a device of its own.
	spoil func(ctx context.Context, f fixture, x *tensor.Tensor) *tensor.Tensor
}

var (
	outOfMemory = deviceFailure{device.ErrOutOfMemory.Error(), func(_ context.Context, f fixture, x *tensor.Tensor) *tensor.Tensor {
		return mockdevice.OpenWith(f.t, &mockdevice.Accelerator{Capacity: 1}).Zeros(x.DType(), x.Shape()...)
	}}
	copyFault = deviceFailure{"boom", func(_ context.Context, f fixture, x *tensor.Tensor) *tensor.Tensor {
		d := mockdevice.Open(f.t)
		defer d.Mock.FailNext(errBoom)
		return d.Upload(x)
	}}
	lostDevice = deviceFailure{device.ErrLost.Error(), func(_ context.Context, f fixture, x *tensor.Tensor) *tensor.Tensor {
		d := mockdevice.Open(f.t)
		defer d.Mock.Lose(errBoom)
		return d.Upload(x)
	}}
	freedTensor = deviceFailure{engine.ErrFreed.Error(), func(ctx context.Context, f fixture, x *tensor.Tensor) *tensor.Tensor {
		freed := mockdevice.Open(f.t).Upload(x)
		f.e.Free(ctx, freed, nil)
		return freed
	}}
	deviceFailures = []deviceFailure{outOfMemory, copyFault, lostDevice, freedTensor}
)

func TestADeviceThatFailsAPushFailsItsRoundOnEveryWorker(t *testing.T) {
	for name, cfg := range map[string]kvstore.Config{
		"sync": {}, "dedicated": {Servers: 1}, "allreduce": {Mode: kvstore.AllReduce}, "compressed": {Compression: kvstore.TwoBit(1)},
	} {
		t.Run(name, func(t *testing.T) {
			cfg.Updater = twice
			cluster(t, 2+cfg.Servers, cfg, failEveryKindOfPush)
		})
	}
}

func failEveryKindOfPush(ctx context.Context, w worker) {
	d, total := mockdevice.Open(w.t), float32(0)
	// If this reached a server or a residual, the next round would show it.
	value, indices := filled(-9, 2, 3), tensor.Wrap([]int32{0, 1})
	w.InitTable(ctx, "w", tensor.F32, 2, 3)
	for _, failure := range deviceFailures {
		spoiled := func(x *tensor.Tensor) *tensor.Tensor {
			if w.g.Rank() == 0 {
				return x
			}
			return failure.spoil(ctx, w.fixture, x)
		}
		dst := d.Empty(tensor.F32, 2, 3)
		for _, push := range []func(){
			func() { w.Push(ctx, "w", spoiled(value)) },
			func() { w.Push(ctx, "w", d.Upload(value), value, spoiled(value)) },
			func() { w.PushRows(ctx, "w", spoiled(value), indices) },
			func() { w.PushRows(ctx, "w", value, spoiled(indices)) },
			func() {
				w.PushPull(ctx, "w", dst, spoiled(value))
				assert.ErrorContains(w.t, w.e.Wait(ctx, dst), failure.text)
			},
		} {
			push()
			w.Pull(ctx, "w", dst)
			assert.ErrorContains(w.t, w.e.Wait(ctx, dst), failure.text)

			w.PushPull(ctx, "w", dst, d.Upload(filled(1, 2, 3)))
			total += 4
			w.has(ctx, w.onHost(ctx, dst), total)
		}
	}
}

func TestInAsyncModeADeviceFailsOnlyItsOwnPush(t *testing.T) {
	for _, staleness := range []int{0, 1} {
		cluster(t, 2, kvstore.Config{Mode: kvstore.Async, MaxStaleness: staleness, Updater: twice}, func(ctx context.Context, w worker) {
			dst := mockdevice.Open(w.t).Empty(tensor.F32, 2)
			w.InitTable(ctx, "w", tensor.F32, 2)
			for i, failure := range deviceFailures {
				if w.g.Rank() == 1 {
					w.PushPull(ctx, "w", dst, failure.spoil(ctx, w.fixture, filled(100, 2)))
					assert.ErrorContains(t, w.e.Wait(ctx, dst), failure.text)
				} else { // The other's failed pushes count, so they hold none of these back.
					w.PushPull(ctx, "w", dst, filled(1, 2))
					w.has(ctx, w.onHost(ctx, dst), float32(2*(i+1)))
				}
			}
		})
	}
}

func TestADestinationThatFailsLeavesTheRoundAndTheKeyGood(t *testing.T) {
	for _, mode := range syncModes {
		cluster(t, 2, kvstore.Config{Mode: mode, Updater: twice}, func(ctx context.Context, w worker) {
			w.InitTable(ctx, "w", tensor.F32, 2)
			for i, failure := range deviceFailures {
				if w.g.Rank() == 1 {
					dst := failure.spoil(ctx, w.fixture, filled(0, 2))
					w.PushPull(ctx, "w", dst, filled(1, 2))
					assert.ErrorContains(t, w.e.WaitAll(ctx), failure.text)
				} else {
					w.Push(ctx, "w", filled(1, 2))
				}
				w.holds(ctx, "w", float32(4*(i+1)), 2)
			}
		})
	}
}

func TestKeepOnFailureFailsADeviceTensorOnlyOnceItIsBeingWritten(t *testing.T) {
	ctx, f := start(t, nil)
	keeping, indices := f.WithKeepOnFailure(), tensor.Wrap([]int32{0, 1})
	f.Init(ctx, "w", filled(5, 2))
	for name, pull := range map[string]func(dst *tensor.Tensor){
		"Pull":       func(dst *tensor.Tensor) { keeping.Pull(ctx, "w", dst) },
		"PushPull":   func(dst *tensor.Tensor) { keeping.PushPull(ctx, "w", dst, filled(5, 2)) },
		"PullRows":   func(dst *tensor.Tensor) { keeping.PullRows(ctx, "w", dst, indices) },
		"LookUpRows": func(dst *tensor.Tensor) { keeping.LookUpRows(ctx, "w", dst, indices) },
	} {
		dst := outOfMemory.spoil(ctx, f, filled(1, 2))
		pull(dst)
		assert.ErrorIs(t, f.e.WaitAll(ctx), device.ErrOutOfMemory, name)
		assert.NoError(t, f.e.Wait(ctx, dst), name)

		dst = copyFault.spoil(ctx, f, filled(1, 2))
		pull(dst)
		assert.ErrorIs(t, f.e.WaitAll(ctx), errBoom, name)
		assert.ErrorIs(t, f.e.Wait(ctx, dst), errBoom, name)
		pull(dst)
		f.has(ctx, f.onHost(ctx, dst), 5)
	}
}

func TestIndicesThatFailLeaveTheRowsAsTheyWere(t *testing.T) {
	ctx, f := start(t, nil)
	f.Init(ctx, "w", filled(5, 2))
	for _, failure := range []deviceFailure{outOfMemory, copyFault, lostDevice} {
		dst := filled(1, 1)
		f.WithKeepOnFailure().LookUpRows(ctx, "w", dst, failure.spoil(ctx, f, tensor.Wrap([]int64{1})))
		assert.ErrorContains(t, f.e.WaitAll(ctx), failure.text)
		f.has(ctx, dst, 1)
	}
}

func TestAnInitNeedsOnlyTheFirstWorkersDevice(t *testing.T) {
	for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.Async, kvstore.AllReduce} {
		cluster(t, 2, kvstore.Config{Mode: mode}, func(ctx context.Context, w worker) {
			for _, failure := range deviceFailures {
				values := []*tensor.Tensor{failure.spoil(ctx, w.fixture, filled(1, 2)), filled(2, 2)}
				dst := filled(0, 2)
				w.Broadcast(ctx, "w", dst, values[w.g.Rank()])
				assert.ErrorContains(t, w.e.Wait(ctx, dst), failure.text)
				w.Broadcast(ctx, "w", dst, values[1-w.g.Rank()])
				w.has(ctx, dst, 2)
			}
		})
	}
}

func TestAFaultInAnyTensorOfASnapshotFailsRestoreOnAllWorkers(t *testing.T) {
	cfg := kvstore.Config{Updater: perRank, Compression: kvstore.TwoBit(1)}
	var saved map[string]*tensor.Tensor
	cluster(t, 2, cfg, func(ctx context.Context, w worker) {
		assert.NoError(t, w.SetLearningRate(ctx, 0.25))
		w.Init(ctx, "w", filled(1, 2))
		w.Push(ctx, "w", filled(1.5, 2))
		if snapshot, err := w.Snapshot(ctx); assert.NoError(t, err) && w.g.Rank() == 0 {
			saved = snapshot
		}
	})
	require.Len(t, saved, 6, "the value, Adam's three, the rate and the residuals")

	cluster(t, 2, cfg, func(ctx context.Context, w worker) {
		d, onDevice := mockdevice.Open(w.t), map[string]*tensor.Tensor{}
		for name, x := range saved {
			onDevice[name] = d.Upload(x)
		}
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			spoiled := maps.Clone(onDevice)
			if w.g.Rank() == 0 {
				spoiled[name] = copyFault.spoil(ctx, w.fixture, saved[name])
			}
			assert.ErrorContains(t, w.Restore(ctx, spoiled), "boom", name)
		}
		assert.NoError(t, w.Restore(ctx, onDevice))
		again, err := w.Snapshot(ctx)
		if assert.NoError(t, err) && w.g.Rank() == 0 {
			for name, x := range saved {
				w.same(ctx, x, again[name])
			}
		}
	})
}
