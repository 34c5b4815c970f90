package opencl_test

import (
	"context"
	"fmt"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// source has the kernels of all tests. Each that is launched takes a while to compile, unless the implementation's cache has it.
const source = `
kernel void add(global float *x, float amount) { x[get_global_id(0)] += amount; }

kernel void add_at(global float *x, ulong first, float amount) { x[first + get_global_id(0)] += amount; }

kernel void scalars(global long *out, char a, short b, int c, long d, uchar e, ushort f, uint g, ulong h, float i, global uchar *none) {
	out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f; out[6] = g; out[7] = h; out[8] = i;
	out[9] = none == 0;
}

// Each work-group reverses its part of a row.
kernel void reverse(global int *x, local int *scratch) {
	size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0), place = get_local_id(0);
	scratch[place] = x[i];
	barrier(CLK_LOCAL_MEM_FENCE);
	x[i] = scratch[get_local_size(0) - 1 - place];
}

kernel void divide(global int *x, int by) { x[0] /= by; x[1] = 1; }

kernel void bits(global ushort *x) {}
`

// rig is a device with an engine, a queue and the kernels.
type rig struct {
	tb testing.TB
	*device.Device
	engine  *engine.Engine
	queue   *device.Queue
	program *opencl.Program
}

func newRig(tb testing.TB) *rig { return newRigOn(tb, opencltest.Open(tb)) }

func newRigOn(tb testing.TB, d *device.Device) *rig {
	r := &rig{tb: tb, Device: d}
	var err error
	r.engine, err = engine.New(engine.Config{})
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = r.engine.Close(context.Background()) }) // It repeats the failures that tests have caused.
	r.queue, err = d.NewQueue("compute")
	require.NoError(tb, err)
	r.program, err = opencl.Build(d, source)
	require.NoError(tb, err)
	return r
}

func (r *rig) kernel(name string) *opencl.Kernel {
	k, err := r.program.Kernel(name)
	require.NoError(r.tb, err)
	return k
}

// push pushes a launch function, and returns a function that waits for its op.
func (r *rig) push(launch func(device.Stream) error) (wait func() error) {
	v := new(vars.Var)
	r.engine.Push(r.tb.Context(), r.queue.Op("test", func(_ context.Context, s device.Stream) error { return launch(s) }), vars.Overwrite(v))
	return func() error { return r.engine.Wait(r.tb.Context(), v) }
}

// run runs one kernel as an op.
func (r *rig) run(name string, grid opencl.Grid, args ...opencl.Arg) error {
	k := r.kernel(name)
	return r.push(func(s device.Stream) error { return k.Launch(s, grid, args...) })()
}

func upload[T tensor.Element](r *rig, data ...T) *tensor.Tensor {
	x := r.Empty(tensor.DTypeOf[T](), len(data))
	require.NoError(r.tb, device.CopyBuffer(r.tb.Context(), x.Buffer(), tensor.BufferOf(data)))
	return x
}

func download[T tensor.Element](r *rig, x *tensor.Tensor) []T {
	data := make([]T, x.Len())
	require.NoError(r.tb, device.CopyBuffer(r.tb.Context(), tensor.BufferOf(data), x.Buffer()))
	return data
}

// cl calls a function of OpenCL that returns a status, and panics if that is an error.
//
//go:uintptrescapes
func cl(name string, args ...uintptr) {
	if code := int32(opencl.Call(opencl.Function(name), args...)); code != 0 {
		panic(fmt.Sprintf("%s: %s", name, opencl.StatusName(code)))
	}
}

// create calls one that returns an object.
//
//go:uintptrescapes
func create(name string, args ...uintptr) uintptr {
	object := opencl.Call(opencl.Function(name), append(args, 0)...)
	if object == 0 {
		panic(name + " has failed")
	}
	return object
}

func setStatus(userEvent uintptr, status int32) {
	cl("clSetUserEventStatus", userEvent, uintptr(status))
}

// hold enqueues a command as a library would, which holds up the stream. It ends when end is called, with that status.
func hold(s device.Stream) (end func(status int32)) {
	queue, err := opencl.CommandQueueOf(s)
	if err != nil {
		panic(err)
	}
	const clQueueContext = 0x1090
	var context uintptr
	cl("clGetCommandQueueInfo", uintptr(queue), clQueueContext, unsafe.Sizeof(context), uintptr(unsafe.Pointer(&context)), 0)
	input := create("clCreateUserEvent", context)
	var barrier opencl.Event
	cl("clEnqueueBarrierWithWaitList", uintptr(queue), 1, uintptr(unsafe.Pointer(&input)), uintptr(unsafe.Pointer(&barrier)))
	defer cl("clReleaseEvent", uintptr(barrier))
	if err := opencl.AddEvent(s, "the barrier", barrier); err != nil {
		panic(err)
	}
	return func(status int32) {
		setStatus(input, status)
		cl("clReleaseEvent", input)
	}
}
