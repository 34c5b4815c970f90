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

// BenchmarkKernel times a kernel as an op, from the push to the end of the wait, against a bare launch and clFinish. The op
// is that of Queue.Push, and that of Queue.Op, which waits for a worker. They take turns in short runs, so that all see the
// same machine. It reports medians, and their ratios.
func BenchmarkKernel(b *testing.B) {
	for _, n := range []int{1, 1 << 16, 1 << 20, 1 << 22} {
		b.Run(fmt.Sprintf("elements=%d", n), func(b *testing.B) {
			r := newRig(b)
			x := r.Zeros(tensor.F32, n)
			bare := bareLaunch(r, x)
			pushed, onWorker := opLaunches(r, x)
			pushed() // compiles the kernel, and sets its arguments
			var bareTimes, pushTimes, opTimes []time.Duration
			for b.Loop() {
				bareTimes, pushTimes, opTimes = appendTimes(bareTimes, bare), appendTimes(pushTimes, pushed), appendTimes(opTimes, onWorker)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(bareTimes), "bare-µs")
			b.ReportMetric(median(pushTimes)/median(bareTimes), "Push/bare")
			b.ReportMetric(median(opTimes)/median(bareTimes), "Op/bare")
		})
	}
}

func opLaunches(r *rig, x *tensor.Tensor) (pushed, onWorker func()) {
	ctx, add := r.tb.Context(), r.kernel("add")
	launch := func(_ context.Context, s device.Stream) error {
		return add.Launch(s, opencl.GridOf(x.Len()), opencl.Tensor(x), opencl.Scalar[float32](1))
	}
	andWait := func(push func()) func() {
		return func() {
			push()
			if err := r.engine.Wait(ctx, x); err != nil {
				r.tb.Fatal(err)
			}
		}
	}
	return andWait(func() { r.queue.Push(ctx, r.engine, "add", launch, vars.Write(x)) }),
		andWait(func() { r.engine.Push(ctx, r.queue.Op("add", launch), vars.Write(x)) })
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
