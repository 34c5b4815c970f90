package device_test

import (
	"context"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestATensorAndItsViews(t *testing.T) {
	d := mockdevice.Open(t)
	x := d.Empty(tensor.F32, 4, 3)
	view := x.Slice(1, 3).Reshape(6)
	assert.Equal(t, "float32[6] on mock:0", view.String())
	assert.Empty(t, d.Empty(tensor.F64).Shape())
	assert.True(t, view.OnDevice())
	assert.Same(t, d.Device, device.Of(view.Buffer()))
	assert.Nil(t, device.Of(tensor.NewBuffer(tensor.U8, 1)))
	assert.Same(t, vars.Of(x), vars.Of(view))
	assert.Zero(t, d.Stats().InUse, "nothing has used it")

	inView, err := d.Locate(view.Buffer())
	require.NoError(t, err)
	whole, err := d.Locate(x.Buffer())
	require.NoError(t, err)
	assert.Equal(t, device.Address{Handle: whole.Handle, Offset: 12}, inView)
	assert.Panics(t, func() { d.Empty(tensor.F32, -1) })
	assert.Panics(t, func() { d.Empty(tensor.F64, math.MaxInt/4) })
	assert.Panics(t, func() { d.Empty(0, 1) })
}

func TestZerosAreZerosInMemoryThatIsReused(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	for _, n := range []int{1, 1, 700_001, 700_001} {
		x := d.Zeros(tensor.U8, n)
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() { assert.Equal(t, make([]byte, n), bytesOf(t, x)) })
		}
		readers.Wait()
		e.Push(ctx, kernelOp(d, q, x, increment), vars.Write(x))
		e.Free(ctx, x, nil)
		require.NoError(t, e.WaitAll(ctx))
	}
	assert.Equal(t, 2, d.Mock.Counts().Allocs)
}

func TestRunningOutFailsOneOpAndFreeMakesRoom(t *testing.T) {
	limitedByDriver := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 10_000}).Device
	limitedByConfig, err := device.New("mock:0", new(mockdevice.Accelerator), device.Config{MaxBytes: 10_000})
	require.NoError(t, err)
	defer func() { assert.NoError(t, limitedByConfig.Close()) }()

	for _, d := range []*device.Device{limitedByDriver, limitedByConfig} {
		ctx, e := t.Context(), startEngine(t)
		first, second := d.Empty(tensor.U8, 6000), d.Empty(tensor.U8, 10_000)
		device.Copy(ctx, e, first, tensor.New[uint8](6000))
		require.NoError(t, e.Wait(ctx, first))
		device.Copy(ctx, e, second, tensor.New[uint8](10_000))
		err := e.Wait(ctx, second)
		assert.ErrorIs(t, err, device.ErrOutOfMemory)
		assert.ErrorContains(t, err, "mock:0: taking 9.8 KiB of device memory, with 6.0 KiB in use")

		released := false
		e.Free(ctx, first, func() { released = true })
		require.NoError(t, e.WaitAll(ctx))
		assert.True(t, released)
		assert.Equal(t, int64(6144), d.Stats().Cached)
		device.Copy(ctx, e, second, tensor.New[uint8](10_000))
		assert.NoError(t, e.Wait(ctx, second), "the cache makes way, and a size that fits is not rounded past the limit")

		device.Copy(ctx, e, tensor.New[uint8](6000), first)
		assert.ErrorIs(t, e.WaitAll(ctx), engine.ErrFreed)
		_, err = d.Locate(first.Buffer())
		assert.ErrorContains(t, err, "has been freed")
	}
}

func TestALoopThatFreesRunsInTheMemoryOfFewSteps(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, err := engine.New(engine.Config{MaxPendingBytes: 2 << 10})
	require.NoError(t, err)
	defer e.Close(ctx)
	q := newQueue(t, d)
	last := d.Zeros(tensor.U8, 1<<10)
	for range 200 {
		next := d.Empty(tensor.U8, 1<<10)
		device.Copy(ctx, e, next, last)
		e.Push(ctx, kernelOp(d, q, next, increment), vars.Write(next))
		e.Free(ctx, last, nil)
		last = next
	}
	require.NoError(t, e.WaitAll(ctx))
	assert.EqualValues(t, 200, bytesOf(t, last)[9])
	assert.LessOrEqual(t, d.Mock.Counts().Allocs, 4, "the budget's two, and the two whose Free has not been pushed")
}

func TestDroppedTensorsGiveTheirMemoryBack(t *testing.T) {
	d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 4 << 10})
	kept := d.Upload(tensor.Wrap([]uint8{7}))
	for range 10 {
		_, err := d.Locate(d.Zeros(tensor.U8, 2<<10).Buffer())
		require.NoError(t, err)
	}
	assert.Equal(t, []byte{7}, bytesOf(t, kept))
}

func TestAnOpKeepsItsTensorsFromTheCollector(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	started, release := make(chan struct{}), make(chan struct{})
	e.Push(ctx, kernelOp(d, q, d.Empty(tensor.U8, 512), func([]byte) error { close(started); <-release; return nil }))
	<-started
	runtime.GC()
	d.Trim()
	assert.EqualValues(t, 512, d.Stats().InUse)
	close(release)
	assert.NoError(t, e.WaitAll(ctx))
}

func TestTheCacheIsBoundedWhenSizesKeepChanging(t *testing.T) {
	d := mockdevice.Open(t)
	for size := 1 << 20; size > 1<<10; size -= size / 8 {
		b := d.Empty(tensor.U8, size).Buffer()
		require.NoError(t, staging.Prepare(b))
		staging.Release(b)
		assert.LessOrEqual(t, d.Stats().Cached, int64(2<<20))
	}
	d.Trim()
	assert.Equal(t, device.Stats{PeakInUse: 1 << 20}, d.Stats())
}

func TestWrappedMemoryStaysTheRuntimes(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e := startEngine(t)
	handle, err := d.Mock.Alloc(8)
	require.NoError(t, err)
	defer d.Mock.Free(handle)
	memory, err := d.Mock.Memory(device.Address{Handle: handle}, 8)
	require.NoError(t, err)
	copy(memory, "abcdefgh")

	// The same bytes are reached by a pointer into the block, and by an offset.
	v := vars.New("theirs")
	byPointer := d.Wrap(device.Address{Handle: handle + 2}, tensor.U8, 6)
	byOffset := d.Wrap(device.Address{Handle: handle, Offset: 1}, tensor.U8, 6)
	device.Copy(ctx, e, tensor.On(v, byPointer.Buffer()), tensor.On(v, byOffset.Buffer()))
	require.NoError(t, e.Wait(ctx, v))
	e.Free(ctx, byPointer, nil)
	require.NoError(t, e.WaitAll(ctx))
	assert.Equal(t, "abbcdefg", string(memory))
	assert.Zero(t, d.Stats().PeakInUse+d.Stats().Cached)
	assert.Panics(t, func() { d.Wrap(device.Address{}, tensor.U8, 1) })
}

// closeCounter is an accelerator that tells whether it has been closed.
type closeCounter struct {
	mockdevice.Accelerator
	closes int
}

func (c *closeCounter) Close() error {
	c.closes++
	return c.Accelerator.Close()
}

func TestAPageLockedTensorOutlastsItsDevice(t *testing.T) {
	ctx, e, accelerator := context.Background(), startEngine(t), new(closeCounter)
	d, err := device.New("mock:0", accelerator, device.Config{})
	require.NoError(t, err)
	x, err := d.PageLocked(tensor.I32, 2)
	require.NoError(t, err)
	require.NoError(t, d.Close())
	require.NoError(t, d.Close())
	assert.Zero(t, accelerator.closes)
	assert.Equal(t, []int32{0, 0}, tensor.Data[int32](x))

	e.Free(ctx, x, nil)
	require.NoError(t, e.WaitAll(ctx))
	assert.Equal(t, 1, accelerator.closes)
	_, err = d.PageLocked(tensor.I32, 2)
	assert.ErrorIs(t, err, device.ErrClosed)
}

func TestATensorThatALaunchMakesOutlastsItsKernel(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	started, release := make(chan struct{}), make(chan struct{})
	e.Push(ctx, q.Op("with scratch", func(_ context.Context, stream device.Stream) error {
		_, err := d.Locate(d.Empty(tensor.U8, 512).Buffer())
		mockdevice.Launch(stream, func() error { close(started); <-release; return nil })
		return err
	}))
	<-started
	runtime.GC()
	d.Trim()
	assert.EqualValues(t, 512, d.Stats().InUse)
	close(release)
	assert.NoError(t, e.WaitAll(ctx))
}

func TestMemoryThatAPluginMayStillWriteNeverGoesBackToTheDriver(t *testing.T) {
	mock := new(mockdevice.Accelerator)
	d := mockdevice.OpenWith(t, mock)
	b := d.Empty(tensor.U8, 8).Buffer()
	at, err := d.Locate(b)
	require.NoError(t, err)
	staging.Lose(errBoom, b)
	staging.Release(b)
	d.Trim()
	require.NoError(t, d.Close())
	_, err = mock.Memory(at, 8)
	assert.NoError(t, err)
}

func TestTheEnginesBudgetKeepsAStreamOfTensorsWithinTheDevice(t *testing.T) {
	const size = 4 << 10
	ctx, d := t.Context(), mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 8 * size})
	e, err := engine.New(engine.Config{MaxPendingBytes: 4 * size})
	require.NoError(t, err)
	defer e.Close(ctx)
	q, host, total := newQueue(t, d), tensor.New[uint8](size), d.Zeros(tensor.U8, 1)
	for i := range 200 {
		x := d.Empty(tensor.U8, size)
		if i%2 == 0 {
			device.Copy(ctx, e, x, host)
		} else {
			q.Push(ctx, e, "make", launchOf(d, x, increment), vars.Overwrite(x))
		}
		q.Push(ctx, e, "use", launchOf(d, total, increment), vars.Read(x), vars.Write(total))
		e.Free(ctx, x, nil)
	}
	require.NoError(t, e.WaitAll(ctx))
	assert.Equal(t, []byte{200}, bytesOf(t, total))
}
