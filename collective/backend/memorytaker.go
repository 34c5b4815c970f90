package backend

import "github.com/varflow/varflow/device"

// MemoryTaker is a Backend that says whose memory its native collectives take. Any other is given host memory alone.
//
// A native collective gets device buffers only if every rank has its buffers on one device that its back end takes. Their
// memory is there, and [device.Device.Locate] gives its address. No work on them is under way, and the call returns when
// its own has ended. All other device data is staged through host memory, as is that of a call that returns
// errors.ErrUnsupported. Exchange always moves host memory.
type MemoryTaker interface {
	// TakesMemoryOf tells whether the native collectives take buffers on d as they are. nil stands for the host, about
	// which all ranks give the same answer. The answer for a device never changes.
	TakesMemoryOf(d *device.Device) bool
}
