package opencl_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// singly is a grid with work-groups of one. pocl compiles a kernel anew for each size of work-group.
func singly(n int) opencl.Grid { return opencl.Grid{Global: []int{n}, Local: []int{1}} }

var one = opencl.Scalar[float32](1)

func TestAKernelGetsEachKindOfScalarAndANullPointerForAnEmptyTensor(t *testing.T) {
	r := newRig(t)
	out := r.Zeros(tensor.I64, 10)
	require.NoError(t, r.run("scalars", singly(1), opencl.Tensor(out),
		opencl.Scalar[int8](-8), opencl.Scalar[int16](-1600), opencl.Scalar[int32](math.MinInt32), opencl.Scalar[int64](math.MinInt64),
		opencl.Scalar[uint8](200), opencl.Scalar[uint16](60000), opencl.Scalar[uint32](math.MaxUint32), opencl.Scalar[uint64](1<<40),
		opencl.Scalar[float32](-7), opencl.Tensor(out.Slice(3, 3))))
	assert.Equal(t, []int64{-8, -1600, math.MinInt32, math.MinInt64, 200, 60000, math.MaxUint32, 1 << 40, -7, 1}, download[int64](r, out))
}

func TestWorkGroupsHaveLocalMemory(t *testing.T) {
	r := newRig(t)
	x := upload[int32](r, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
	require.NoError(t, r.run("reverse", opencl.Grid{Global: []int{6, 2}, Local: []int{3, 1}}, opencl.Tensor(x), opencl.LocalMemory(3*4)))
	assert.Equal(t, []int32{3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10}, download[int32](r, x))
}

func TestAKernelChangesJustTheViewThatItIsGiven(t *testing.T) {
	r := newRig(t)
	const n, aligned = 3000, 1024 // No device needs more than 4 KiB.
	x, want := r.Zeros(tensor.F32, n), make([]float32, n)
	add := func(kernel string, arg func(*tensor.Tensor) opencl.Arg, from, to int) {
		require.NoError(t, r.run(kernel, singly(to-from), arg(x.Slice(from, to)), one))
		for i := from; i < to; i++ {
			want[i]++
		}
		require.Equal(t, want, download[float32](r, x), "%s on %d to %d", kernel, from, to)
	}
	add("add", opencl.Tensor, 0, 5)
	add("add", opencl.Tensor, aligned, aligned+3)
	add("add", opencl.Tensor, 2*aligned, n)
	add("add", opencl.Tensor, 7, 7)
	add("add_at", opencl.TensorAndOffset, 0, n)
	add("add_at", opencl.TensorAndOffset, 1, 2)
	add("add_at", opencl.TensorAndOffset, aligned+3, n)

	assert.ErrorContains(t, r.run("add", singly(1), opencl.Tensor(x.Slice(1, 2)), one), "begins at byte 4 of its buffer")
	at, err := r.Locate(x.Buffer())
	require.NoError(t, err)
	at.Offset = 2
	assert.ErrorContains(t, r.run("add_at", singly(1), opencl.TensorAndOffset(r.Wrap(at, tensor.F32, 1)), one), "inside an element")
	assert.Equal(t, want, download[float32](r, x))
}

func TestAWrongLaunchIsAnErrorAndTheNextSucceeds(t *testing.T) {
	r := newRig(t)
	x, integers, freed := r.Zeros(tensor.F32, 4), r.Zeros(tensor.I32, 4), r.Zeros(tensor.F32, 4)
	r.engine.Free(t.Context(), freed, nil)
	require.NoError(t, r.engine.WaitAll(t.Context()))
	arg := opencl.Tensor(x)
	for want, args := range map[string][]opencl.Arg{
		"it has 2 parameters, and the arguments are for 1":           {arg},
		"it has 2 parameters, and the arguments are for 3":           {opencl.TensorAndOffset(x), one},
		"parameter 0 (float* x) cannot take a scalar of int64":       {opencl.Scalar[int64](1), one},
		"parameter 0 (float* x) cannot take a tensor of int32":       {opencl.Tensor(integers), one},
		"parameter 0 (float* x) cannot take 8 bytes of local":        {opencl.LocalMemory(8), one},
		"parameter 1 (float amount) cannot take a scalar of int32":   {arg, opencl.Scalar[int32](1)},
		"parameter 1 (float amount) cannot take a scalar of float64": {arg, opencl.Scalar(1.0)},
		"parameter 1 (float amount) cannot take a tensor":            {arg, arg},
		"argument 1: it is the zero Arg":                             {arg, {}},
		"argument 0: nil tensor":                                     {opencl.Tensor(nil), one},
		"on the host is not on opencl:0":                             {opencl.Tensor(tensor.New[float32](4)), one},
		"has been freed":                                             {opencl.Tensor(freed), one},
		"out of memory":                                              {opencl.Tensor(r.Empty(tensor.F32, 1<<50)), one},
	} {
		err := r.run("add", singly(4), args...)
		assert.ErrorContains(t, err, "kernel add: ")
		assert.ErrorContains(t, err, want)
	}
	for want, grid := range map[string]opencl.Grid{
		"the grid is []":        {},
		"the grid is [-1]":      opencl.GridOf(-1),
		"the grid is [1 1 1 1]": opencl.GridOf(1, 1, 1, 1),
		"a work-group is [0]":   {Global: []int{4}, Local: []int{0}},
		"a work-group is [1 1]": {Global: []int{4}, Local: []int{1, 1}},
		"clEnqueueNDRangeKernel: CL_INVALID_WORK_GROUP_SIZE": {Global: []int{4}, Local: []int{3}},
	} {
		assert.ErrorContains(t, r.run("add", grid, arg, one), want)
	}
	assert.ErrorContains(t, r.run("reverse", singly(1), opencl.Tensor(integers), opencl.LocalMemory(0)), "(local int* scratch) cannot take 0 bytes")
	assert.ErrorContains(t, r.run("reverse", singly(1), opencl.Tensor(integers), opencl.LocalMemory(1<<40)), "bytes of local memory, and the device has")

	require.NoError(t, r.run("add", singly(4), arg, one))
	assert.Equal(t, []float32{1, 1, 1, 1}, download[float32](r, x))
}

func TestAPointerToAnUnsignedTypeTakesOthersOfItsSize(t *testing.T) {
	r := newRig(t)
	assert.NoError(t, r.run("bits", opencl.GridOf(0), opencl.Tensor(r.Empty(tensor.BF16, 2))))
	assert.ErrorContains(t, r.run("bits", opencl.GridOf(0), opencl.Tensor(r.Empty(tensor.F32, 2))), "cannot take a tensor of float32")
}

func TestOneKernelRunsOnSeveralQueuesAtOnce(t *testing.T) {
	r := newRig(t)
	const queues, launches = 4, 200
	add := r.kernel("add")
	var all []*tensor.Tensor
	for i := range queues {
		q, err := r.NewQueue("parallel")
		require.NoError(t, err)
		x := r.Zeros(tensor.F32, i+1)
		r.engine.Push(t.Context(), q.Op("add", func(_ context.Context, s device.Stream) (err error) {
			for n := 0; n < launches && err == nil; n++ {
				err = add.Launch(s, singly(x.Len()), opencl.Tensor(x), opencl.Scalar(float32(i+1)))
			}
			return err
		}), vars.Write(x))
		all = append(all, x)
	}
	require.NoError(t, r.engine.WaitAll(t.Context()))
	for i, x := range all {
		assert.Equal(t, slices.Repeat([]float32{float32(launches * (i + 1))}, i+1), download[float32](r, x))
	}
}

func TestBuildSaysWhatIsWrong(t *testing.T) {
	d := opencltest.Open(t)
	_, err := opencl.Build(d, "kernel void f(global int *x) { x[0] = FIRST + SECOND; }", "-DFIRST=1")
	assert.ErrorContains(t, err, "opencl:0: clBuildProgram: CL_BUILD_PROGRAM_FAILURE")
	assert.ErrorContains(t, err, "SECOND")
	assert.NotContains(t, err.Error(), "identifier 'FIRST'")
	_, err = opencl.Build(d, source, "-no-such-option")
	assert.ErrorContains(t, err, "CL_INVALID_BUILD_OPTIONS")
	_, err = opencl.Build(d, "\x00"+source)
	assert.ErrorContains(t, err, "zero byte")
	_, err = newRigOn(t, d).program.Kernel("absent")
	assert.EqualError(t, err, "opencl:0: kernel absent: clCreateKernel: CL_INVALID_KERNEL_NAME")
}

func TestAKernelBelongsToItsDevice(t *testing.T) {
	r, other, mock := newRig(t), newRig(t), mockdevice.Open(t)
	add, x := r.kernel("add"), r.Zeros(tensor.F32, 1)
	launch := func(s device.Stream) error { return add.Launch(s, singly(1), opencl.Tensor(x), one) }
	assert.ErrorContains(t, other.push(launch)(), "the stream is of another device")
	assert.ErrorContains(t, other.run("add", singly(1), opencl.Tensor(x), one), "belongs to another Open")
	assert.ErrorContains(t, launch(new(mockdevice.Stream)), "not a stream of an OpenCL device")
	_, err := opencl.Build(mock.Device, source)
	assert.ErrorContains(t, err, "mock:0 is not an OpenCL device")
}

func TestAClosedProgramFinishesItsWorkAndRefusesMore(t *testing.T) {
	r := newRig(t)
	add, x := r.kernel("add"), r.Zeros(tensor.F32, 1)
	launch := func(s device.Stream) error { return add.Launch(s, singly(1), opencl.Tensor(x), one) }
	require.NoError(t, r.push(func(s device.Stream) error {
		defer hold(s)(0)
		defer r.program.Close()
		return launch(s)
	})())
	assert.Equal(t, []float32{1}, download[float32](r, x))
	assert.ErrorContains(t, r.push(launch)(), "has been closed")
	r.program.Close()

	program, err := opencl.Build(r.Device, source)
	require.NoError(t, err)
	require.NoError(t, r.Close())
	_, err = program.Kernel("add")
	assert.ErrorContains(t, err, "has been closed")
	program.Close()
	_, err = opencl.Build(r.Device, source)
	assert.ErrorIs(t, err, device.ErrClosed)
}

func TestZeroValuesAreRefused(t *testing.T) {
	assert.Error(t, new(opencl.Kernel).Launch(nil, singly(1)))
	_, err := new(opencl.Program).Kernel("add")
	assert.Error(t, err)
	new(opencl.Program).Close()
	_, err = opencl.Build(nil, source)
	assert.Error(t, err)
	_, err = opencl.WrapContext(0, 0)
	assert.Error(t, err)
	_, err = opencl.CommandQueueOf(nil)
	assert.Error(t, err)
	assert.Error(t, opencl.AddEvent(nil, "work", 0))
}
