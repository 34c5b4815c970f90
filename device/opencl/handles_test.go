package opencl_test

import (
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/tensor"
)

// runtimeContext makes a context as a runtime would.
func runtimeContext(t *testing.T) (opencl.Context, opencl.DeviceID) {
	_, id, err := opencl.ContextOf(opencltest.Open(t))
	require.NoError(t, err)
	context := create("clCreateContext", 0, 1, uintptr(unsafe.Pointer(&id)), 0, 0)
	t.Cleanup(func() { cl("clReleaseContext", context) })
	return opencl.Context(context), id
}

func runtimeQueue(t *testing.T, context opencl.Context, id opencl.DeviceID, properties uintptr) opencl.CommandQueue {
	queue := create("clCreateCommandQueue", uintptr(context), uintptr(id), properties)
	t.Cleanup(func() { cl("clReleaseCommandQueue", queue) })
	return opencl.CommandQueue(queue)
}

// fill enqueues a command of which the stream has no event.
func fill(queue opencl.CommandQueue, at device.Address, value float32, n int) {
	cl("clEnqueueFillBuffer", uintptr(queue), uintptr(at.Handle), uintptr(unsafe.Pointer(&value)), 4, uintptr(at.Offset), uintptr(4*n), 0, 0, 0)
}

func TestARuntimesOwnContextQueueAndBufferAreUsedAndLeftToIt(t *testing.T) {
	clContext, id := runtimeContext(t)
	queue := runtimeQueue(t, clContext, id, 0)
	buffer := create("clCreateBuffer", uintptr(clContext), 0, 4*4, 0)
	defer cl("clReleaseMemObject", buffer)
	references := func() (count uint32) {
		const clContextReferenceCount = 0x1080
		cl("clGetContextInfo", uintptr(clContext), clContextReferenceCount, 4, uintptr(unsafe.Pointer(&count)), 0)
		return count
	}
	before := references()

	accelerator, err := opencl.WrapContext(clContext, id)
	require.NoError(t, err)
	d, err := device.New("runtime", accelerator, device.Config{})
	require.NoError(t, err)
	stream, err := opencl.WrapStream(d, queue)
	require.NoError(t, err)
	r := newRigOn(t, d)
	r.queue = d.WrapQueue("theirs", stream)
	gotContext, gotID, err := opencl.ContextOf(d)
	require.NoError(t, err)
	assert.Equal(t, []uintptr{uintptr(clContext), uintptr(id)}, []uintptr{uintptr(gotContext), uintptr(gotID)})

	fill(queue, device.Address{Handle: device.Handle(buffer)}, 5, 4)
	x := d.Wrap(device.Address{Handle: device.Handle(buffer), Offset: 4}, tensor.F32, 2)
	require.NoError(t, r.run("add_at", singly(2), opencl.TensorAndOffset(x), one))
	assert.Equal(t, []float32{6, 6}, download[float32](r, x))
	require.NoError(t, r.run("add", singly(1), opencl.Tensor(d.Zeros(tensor.F32, 2048).Slice(1024, 1025)), one))

	require.NoError(t, r.engine.Close(context.Background()))
	require.NoError(t, d.Close())
	require.NoError(t, stream.Close())
	var all [4]float32
	cl("clEnqueueReadBuffer", uintptr(queue), buffer, 1, 0, 4*4, uintptr(unsafe.Pointer(&all)), 0, 0, 0)
	assert.Equal(t, [4]float32{5, 6, 6, 5}, all)
	// Every queue, buffer, event and program holds the context, so this shows a leak of any. pocl's threads drop theirs late.
	assert.Eventually(t, func() bool { return references() == before }, 10*time.Second, time.Millisecond)

	_, _, err = opencl.ContextOf(d)
	assert.ErrorIs(t, err, device.ErrClosed)
	_, err = opencl.WrapStream(d, queue)
	assert.ErrorIs(t, err, device.ErrClosed)
}

func TestAQueueThatCannotBeAStreamIsRefused(t *testing.T) {
	d := opencltest.Open(t)
	own, id, err := opencl.ContextOf(d)
	require.NoError(t, err)
	other, _ := runtimeContext(t)
	const outOfOrder = 1
	for want, queue := range map[string]opencl.CommandQueue{
		"out of order":             runtimeQueue(t, own, id, outOfOrder),
		"another context":          runtimeQueue(t, other, id, 0),
		"CL_INVALID_COMMAND_QUEUE": 0,
	} {
		_, err := opencl.WrapStream(d, queue)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnOpWaitsForALibrarysCommands(t *testing.T) {
	r := newRig(t)
	const n = 1 << 22 // The fill is still under way if the op does not wait.
	x := r.Zeros(tensor.F32, n)
	require.NoError(t, r.push(func(s device.Stream) error {
		at, err := r.Locate(x.Buffer())
		if err != nil {
			return err
		}
		queue, err := opencl.CommandQueueOf(s)
		if err != nil {
			return err
		}
		fill(queue, at, 3, n)
		return nil
	})())
	assert.Equal(t, []float32{3}, download[float32](r, x.Slice(n-1, n)))
}
