//go:build linux || darwin

package opencl_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/tensor"
)

// newFailingRig returns a rig whose library refuses some calls while the flag is set.
func newFailingRig(t *testing.T, code int32, names ...string) (*rig, *atomic.Bool) {
	opencltest.Need(t)
	flag := new(atomic.Bool)
	a, err := opencl.OpenReplacing(failing(flag, code, names...))
	require.NoError(t, err)
	d, err := device.New("failing", a, device.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return newRigOn(t, d), flag
}

// pushAndLaunch returns once the launch function has been called, so that the next op is behind this one.
func (r *rig) pushAndLaunch(launch func(device.Stream) error) (wait func() error) {
	launched := make(chan struct{})
	defer func() { <-launched }()
	return r.push(func(s device.Stream) error {
		defer close(launched)
		return launch(s)
	})
}

func TestAnOpBehindAFailedCommandRunsOrSaysWhyNot(t *testing.T) {
	r := newRig(t)
	add, x := r.kernel("add"), upload[float32](r, 0)
	launch := func(s device.Stream) error { return add.Launch(s, singly(1), opencl.Tensor(x), one) }
	var want float32
	for range 100 {
		var end func(int32)
		faulty := r.pushAndLaunch(func(s device.Stream) error {
			end = hold(s)
			return nil
		})
		behind := r.pushAndLaunch(launch)
		// pocl may crash if a command fails while another is being enqueued. An op has the stream to itself.
		after := r.push(func(s device.Stream) error {
			end(outOfResources)
			return launch(s)
		})
		require.ErrorContains(t, faulty(), "the barrier has failed on the device")
		if err := behind(); err != nil {
			require.ErrorContains(t, err, "queued behind work that has failed")
		} else {
			want++
		}
		require.NoError(t, after())
		want++
		require.Equal(t, []float32{want}, download[float32](r, x))
	}
}

func TestAnAddedEventThatFailsFailsOnlyItsOp(t *testing.T) {
	r := newRig(t)
	context, _, err := opencl.ContextOf(r.Device)
	require.NoError(t, err)
	add, x := r.kernel("add"), upload[float32](r, 0)
	const rounds = 100
	for round := range rounds {
		input := create("clCreateUserEvent", uintptr(context))
		failsFirst := round%2 == 0
		if failsFirst {
			setStatus(input, outOfResources)
		}
		faulty := r.pushAndLaunch(func(s device.Stream) error { return opencl.AddEvent(s, "the runtime's work", opencl.Event(input)) })
		behind := r.push(func(s device.Stream) error { return add.Launch(s, singly(1), opencl.Tensor(x), one) })
		if !failsFirst {
			setStatus(input, outOfResources)
		}
		cl("clReleaseEvent", input)
		require.ErrorContains(t, faulty(), "the runtime's work has failed on the device: CL_OUT_OF_RESOURCES")
		require.NoError(t, behind())
	}
	assert.Equal(t, []float32{rounds}, download[float32](r, x))
}

func TestALackOfRoomIsOutOfMemoryWhicheverWayItIsReported(t *testing.T) {
	for code, name := range map[int32]string{-4: "CL_MEM_OBJECT_ALLOCATION_FAILURE", -5: "CL_OUT_OF_RESOURCES", -6: "CL_OUT_OF_HOST_MEMORY"} {
		r, full := newFailingRig(t, code, "clEnqueueMigrateMemObjects")
		x := r.Zeros(tensor.F32, 1)
		full.Store(true)
		err := r.run("add", singly(1), opencl.Tensor(x), one)
		assert.ErrorIs(t, err, device.ErrOutOfMemory)
		assert.ErrorContains(t, err, "clEnqueueMigrateMemObjects: "+name)
		full.Store(false)
		assert.NoError(t, r.run("add", singly(1), opencl.Tensor(x), one))
	}
}

func TestARefusedLaunchLosesTheDeviceOnlyIfNothingElseRuns(t *testing.T) {
	r, refusing := newFailingRig(t, -4, "clEnqueueNDRangeKernel")
	x := upload[float32](r, 0)
	refusing.Store(true)
	assert.ErrorIs(t, r.run("add", singly(1), opencl.Tensor(x), one), device.ErrOutOfMemory)
	assert.NoError(t, r.Err())

	r, refusing = newFailingRig(t, -9999, enqueuers...)
	x = upload[float32](r, 0)
	refusing.Store(true)
	err := r.run("add", singly(1), opencl.Tensor(x), one)
	assert.ErrorIs(t, err, device.ErrLost)
	assert.ErrorContains(t, err, "clEnqueueNDRangeKernel: OpenCL error -9999")
	assert.ErrorIs(t, r.Err(), device.ErrLost)
}

func TestALostDeviceIsNotTakenForAFullOne(t *testing.T) {
	r, lost := newFailingRig(t, outOfResources, enqueuers...)
	lost.Store(true)
	_, err := r.Locate(r.Empty(tensor.F32, 1).Buffer())
	assert.ErrorIs(t, err, device.ErrLost)
	assert.NotErrorIs(t, err, device.ErrOutOfMemory)
}

func TestAnOpFailsIfItsEndCannotBeRecorded(t *testing.T) {
	for _, name := range []string{"clFlush", "clEnqueueMarkerWithWaitList"} {
		r, refusing := newFailingRig(t, -30, name)
		refusing.Store(true)
		assert.ErrorContains(t, r.push(func(s device.Stream) error {
			_, err := opencl.CommandQueueOf(s)
			return err
		})(), name+": CL_INVALID_VALUE")
	}
}

func TestAMachineWithNoDeviceSaysWhy(t *testing.T) {
	opencltest.Need(t)
	always := new(atomic.Bool)
	always.Store(true)
	for _, test := range []struct {
		call string
		code int32
		want string
	}{
		{"clGetPlatformIDs", -1001, "OpenCL has no platform: install"},
		{"clGetPlatformIDs", 0, "OpenCL has no platform: install"},
		{"clGetPlatformIDs", -6, "clGetPlatformIDs: CL_OUT_OF_HOST_MEMORY"},
		{"clGetDeviceIDs", -1, "no platform of OpenCL has a device: clGetDeviceIDs: CL_DEVICE_NOT_FOUND"},
		{"clGetDeviceInfo", -33, "clGetDeviceInfo: CL_INVALID_DEVICE"},
	} {
		_, err := opencl.CountReplacing(failing(always, test.code, test.call))
		assert.ErrorContains(t, err, test.want)
	}
}
