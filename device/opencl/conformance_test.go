//go:build linux || darwin

package opencl_test

import (
	"sync/atomic"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/testutil"
)

const outOfResources = -5 // CL_OUT_OF_RESOURCES

// failing returns replacements for functions that return a status. They return code while the flag is set.
func failing(flag *atomic.Bool, code int32, names ...string) map[string]uintptr {
	replacements := map[string]uintptr{}
	for _, name := range names {
		original := opencl.Function(name)
		// None has more than nine arguments, and one that has fewer ignores the rest.
		replacements[name] = purego.NewCallback(func(a, b, c, d, e, f, g, h, i uintptr) uintptr {
			if flag.Load() {
				return uintptr(code)
			}
			return opencl.Call(original, a, b, c, d, e, f, g, h, i)
		})
	}
	return replacements
}

var enqueuers = []string{
	"clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueCopyBuffer", "clEnqueueNDRangeKernel", "clEnqueueMarkerWithWaitList",
	"clEnqueueMigrateMemObjects", "clEnqueueUnmapMemObject",
}

func TestTheDriverConforms(t *testing.T) {
	opencltest.Need(t)
	// pocl is never lost, so the last case runs on a library that refuses all commands after the fault.
	var lost atomic.Bool
	testutil.TestDeviceDriver(t, testutil.DeviceDriverSuite{
		Open: func(t *testing.T) device.Accelerator {
			var replacements map[string]uintptr
			if t.Name() == "TestTheDriverConforms/faults/lasting" {
				replacements = failing(&lost, outOfResources, enqueuers...)
			}
			a, err := opencl.OpenReplacing(replacements)
			require.NoError(t, err)
			return a
		},
		Hold: func(_ device.Accelerator, s device.Stream) func() {
			end := hold(s)
			return func() { end(0) }
		},
		Fault: func(_ device.Accelerator, s device.Stream) func() {
			end := hold(s)
			return func() { end(outOfResources) }
		},
		LastingFault: func(_ device.Accelerator, s device.Stream) func() {
			end := hold(s)
			return func() {
				lost.Store(true)
				end(outOfResources)
			}
		},
		Cause: "the barrier has failed on the device",
	})
}
