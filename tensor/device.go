package tensor

import (
	"fmt"
	"math"
)

// DeviceMemory is a block of memory that the host cannot read. Only package device makes one.
type DeviceMemory interface {
	// DeviceName is for messages, such as "opencl:0".
	DeviceName() string
}

// BufferOnDevice returns n elements of memory, which begin offset bytes into it. It is for package device, whose Wrap is
// the way to use a runtime's own device memory.
func BufferOnDevice(dtype DType, memory DeviceMemory, offset, n int) Buffer {
	size := elementSize(dtype)
	if memory == nil || offset < 0 || n < 0 || n > (math.MaxInt-offset)/size {
		panic(fmt.Sprintf("tensor: %d elements at byte %d of the device memory %v", n, offset, memory))
	}
	return Buffer{form: &form{dtype: dtype, memory: memory, offset: offset, size: n * size}}
}

// DeviceMemory returns the block that b lies in, and the bytes of it that come before b. The block is nil on the host.
func (b Buffer) DeviceMemory() (memory DeviceMemory, offset int) {
	if b.form == nil {
		return nil, 0
	}
	return b.form.memory, b.form.offset
}

// OnDevice tells whether b is in memory that the host cannot read.
func (b Buffer) OnDevice() bool { return b.form != nil && b.form.memory != nil }

// OnDevice tells whether t is in memory that the host cannot read.
func (t *Tensor) OnDevice() bool { return t.buffer.OnDevice() }
