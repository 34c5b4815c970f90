package kvstore_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// deviceReducing is a back end whose all-reduce takes the memory of one device, and no other. It declines all lengths
// but that of the key "w".
type deviceReducing struct {
	backend.Backend
	device *mockdevice.Device
	calls  *atomic.Int32
}

func (r deviceReducing) TakesMemoryOf(d *device.Device) bool { return d == r.device.Device }

func (r deviceReducing) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	if src.Len() != unfused {
		return errors.ErrUnsupported
	}
	r.calls.Add(1)
	to, dstErr := r.asAKernelSees(dst)
	from, srcErr := r.asAKernelSees(src)
	if err := errors.Join(dstErr, srcErr); err != nil {
		return err
	}
	return r.Backend.(backend.AllReducer).AllReduce(ctx, to, from, op)
}

func (r deviceReducing) asAKernelSees(b tensor.Buffer) (tensor.Buffer, error) {
	at, err := r.device.Locate(b)
	if err != nil {
		return b, err
	}
	memory, err := r.device.Mock.Memory(at, staging.Size(b))
	return tensor.BufferOfBytes(b.DType(), memory), err
}

func (r deviceReducing) Split(ctx context.Context, ranks []int) (_ backend.Backend, err error) {
	r.Backend, err = r.Backend.Split(ctx, ranks)
	return r, err
}

// unfused is the length of a float32 key that AllReduce mode does not fuse.
const unfused = 32 << 10

// onDeviceReducing runs two workers in AllReduce mode on that back end. Each device has room for three tensors of the key "w".
func onDeviceReducing(t *testing.T, run func(ctx context.Context, w worker, b deviceReducing)) {
	var ranks sync.WaitGroup
	for _, end := range local.New(2) {
		b := deviceReducing{end, mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 3 * 4 * unfused}), new(atomic.Int32)}
		ranks.Go(func() {
			g := collective.New(b)
			defer g.Close()
			assert.NoError(t, runRank(t.Context(), t, g, kvstore.Config{Mode: kvstore.AllReduce, Updater: twice}, func(ctx context.Context, w worker) {
				w.InitTable(ctx, "w", tensor.F32, unfused)
				run(ctx, w, b)
			}))
		})
	}
	ranks.Wait()
}

func TestABackEndThatTakesDeviceMemoryAddsThePushesThere(t *testing.T) {
	onDeviceReducing(t, func(ctx context.Context, w worker, b deviceReducing) {
		d, mine := b.device, float32(1+w.g.Rank())
		grad, weights := d.Upload(filled(mine, unfused)), d.Empty(tensor.F32, unfused)
		for round := range int32(2) {
			assert.Equal(t, mockdevice.Counts{Copies: 2, Downloaded: 4 * unfused, Uploaded: 4 * unfused},
				w.moved(ctx, d, func() { w.PushPull(ctx, "w", weights, grad) }))
			assert.Equal(t, round+1, b.calls.Load())
			w.has(ctx, w.onHost(ctx, weights), float32(6*(round+1)))
		}
		w.has(ctx, w.onHost(ctx, grad), mine)
		assert.EqualValues(t, 2*4*unfused, d.Stats().InUse, "the sum's memory is back in the pool")
	})
}

func TestTheRoundIsAddedOnTheHostUnlessAllWorkersCanAddOnTheirDevices(t *testing.T) {
	onDeviceReducing(t, func(ctx context.Context, w worker, b deviceReducing) {
		d, ones, allRows := b.device, filled(1, unfused), make([]int32, unfused)
		for i := range allRows {
			allRows[i] = int32(i)
		}
		grad := d.Upload(ones)
		for i, push := range []func(){
			func() { w.Push(ctx, "w", ones) },
			func() { w.Push(ctx, "w", mockdevice.Open(t).Upload(ones)) },
			func() { w.Push(ctx, "w", grad, filled(0, unfused)) },
			func() { w.PushRows(ctx, "w", grad, tensor.Wrap(allRows)) },
			func() {
				ballast := d.Upload(filled(0, 2*unfused)) // It leaves no room for the sum.
				w.Push(ctx, "w", grad)
				assert.NoError(t, w.e.WaitAll(ctx))
				w.e.Free(ctx, ballast, nil)
			},
		} {
			if w.g.Rank() == 0 {
				w.Push(ctx, "w", grad)
			} else {
				push()
			}
			w.holds(ctx, "w", float32(4*(i+1)), unfused)
		}
		w.Push(ctx, "w", grad) // There is room again, but it is too soon to look for it.
		w.holds(ctx, "w", 24, unfused)
		assert.Zero(t, b.calls.Load())
	})
}

func TestTheGroupStagesARoundThatTheBackEndDeclines(t *testing.T) {
	onDeviceReducing(t, func(ctx context.Context, w worker, b deviceReducing) {
		const length = unfused - 1
		w.InitTable(ctx, "other", tensor.F32, length)
		grad, dst := b.device.Upload(filled(1, length)), filled(0, length)
		assert.Equal(t, mockdevice.Counts{Copies: 3, Downloaded: 2 * 4 * length, Uploaded: 4 * length},
			w.moved(ctx, b.device, func() { w.PushPull(ctx, "other", dst, grad) }))
		w.has(ctx, dst, 4)
	})
}

func TestAFaultInACopyAfterTheAgreementKeepsTheRoundFromEveryRank(t *testing.T) {
	onDeviceReducing(t, func(ctx context.Context, w worker, b deviceReducing) {
		onDevice, dst := b.device.Upload(filled(1, unfused)), filled(0, unfused)
		// Rank 0's push decides whether rank 1 copies the sum or its own value.
		for i, ofFirst := range []*tensor.Tensor{onDevice, filled(1, unfused)} {
			grad := ofFirst
			if w.g.Rank() == 1 {
				grad = onDevice
				b.device.Mock.FailNext(errBoom)
			}
			w.WithKeepOnFailure().PushPull(ctx, "w", dst, grad)
			assert.Regexp(t, "rank 1: .*boom", w.e.WaitAll(ctx))
			w.has(ctx, dst, float32(4*i))
			w.Pull(ctx, "w", dst)
			assert.ErrorContains(t, w.e.Wait(ctx, dst), "boom")

			w.PushPull(ctx, "w", dst, grad)
			w.has(ctx, dst, float32(4*(i+1)))
		}
	})
}
