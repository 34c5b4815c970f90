package opencl_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// BenchmarkKernel times a kernel as an op, from the push to the end of the wait, against a bare launch and clFinish. The two
// take turns in short runs, so that both see the same machine. It reports the median of each, and their ratio.
func BenchmarkKernel(b *testing.B) {
	for _, n := range []int{1, 1 << 16, 1 << 20, 1 << 22} {
		b.Run(fmt.Sprintf("elements=%d", n), func(b *testing.B) {
			r := newRig(b)
			x := r.Zeros(tensor.F32, n)
			bare, asOp := bareLaunch(r, x), opLaunch(r, x)
			asOp() // compiles the kernel, and sets its arguments
			var bareTimes, opTimes []time.Duration
			for b.Loop() {
				bareTimes, opTimes = appendTimes(bareTimes, bare), appendTimes(opTimes, asOp)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(bareTimes), "bare-µs")
			b.ReportMetric(median(opTimes), "op-µs")
			b.ReportMetric(median(opTimes)/median(bareTimes), "op/bare")
		})
	}
}

func opLaunch(r *rig, x *tensor.Tensor) func() {
	ctx, add := r.tb.Context(), r.kernel("add")
	return func() {
		r.engine.Push(ctx, r.queue.Op("add", func(_ context.Context, s device.Stream) error {
			return add.Launch(s, opencl.Over(x.Len()), opencl.Tensor(x), opencl.Scalar[float32](1))
		}), vars.Write(x))
		if err := r.engine.Wait(ctx, x); err != nil {
			r.tb.Fatal(err)
		}
	}
}

// bareLaunch makes two calls of OpenCL and nothing else. It does not even set the kernel's arguments.
func bareLaunch(r *rig, x *tensor.Tensor) func() {
	context, id, err := opencl.ContextOf(r.Device)
	require.NoError(r.tb, err)
	queue := create("clCreateCommandQueue", uintptr(context), uintptr(id), 0)
	r.tb.Cleanup(func() { cl("clReleaseCommandQueue", queue) })
	enqueue, finish := opencl.Function("clEnqueueNDRangeKernel"), opencl.Function("clFinish")
	kernel, size := r.kernel("add").Handle(), new(uintptr(x.Len()))
	return func() {
		launched := opencl.Call(enqueue, queue, kernel, 1, 0, uintptr(unsafe.Pointer(size)), 0, 0, 0, 0)
		if finished := opencl.Call(finish, queue); int32(launched) != 0 || int32(finished) != 0 {
			r.tb.Fatal("the bare launch has failed")
		}
	}
}

func appendTimes(times []time.Duration, launch func()) []time.Duration {
	const run = 20
	for range run {
		start := time.Now()
		launch()
		times = append(times, time.Since(start))
	}
	return times
}

// median is in microseconds.
func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Microsecond)
}
