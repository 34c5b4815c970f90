package staging

import (
	"context"

	"github.com/varflow/varflow/tensor"
)

// Memory is what every tensor.DeviceMemory is.
type Memory interface {
	tensor.DeviceMemory
	Device() Device
	// Prepare takes the memory from the device's pool, if that has not been done. It fails if the memory cannot be used.
	Prepare() error
	// Release returns the memory to the pool, for good.
	Release()
	// Distance tells by how many bytes other begins after this memory. ok is false if they are known to be apart.
	Distance(other Memory) (bytes int, ok bool)
	// Position tells where the memory begins, once it is prepared. block is 0 on a device whose handles are pointers.
	Position() (block, address uintptr)
	// Pooled tells whether the memory is the pool's, and not a runtime's own.
	Pooled() bool
	// HasValue implements the function [HasValue].
	HasValue() bool
}

// Device is equal for all memory of one device.
type Device interface {
	// NewBuffer returns n elements of no particular value, which take memory when they are prepared.
	NewBuffer(dtype tensor.DType, n int) tensor.Buffer
	// OpenCopier returns a queue that only the caller uses. The device stays open until that is closed.
	OpenCopier() (Copier, error)
	// Lose makes the device's pending and later work fail, with an error that wraps cause and device.ErrLost.
	Lose(cause error)
}

// Copier is a queue of copies, which run in order. Their buffers are on its device, and their slices are page-locked.
type Copier interface {
	Upload(dst tensor.Buffer, src []byte) error
	Download(dst []byte, src tensor.Buffer) error
	Copy(dst, src tensor.Buffer) error
	// Record returns the wait for the copies so far, which must be called once. name is for a trace.
	Record(ctx context.Context, name string) (wait func() error)

	TakePageLocked(size int) ([]byte, error)
	ReturnPageLocked(memory []byte)

	// Close is called when every wait has returned.
	Close()
}

func memoryOf(b tensor.Buffer) (memory Memory, offset int) {
	m, offset := b.DeviceMemory()
	if m == nil {
		return nil, 0
	}
	return m.(Memory), offset
}

// DeviceOf returns nil for a buffer on the host.
func DeviceOf(b tensor.Buffer) Device {
	if memory, _ := memoryOf(b); memory != nil {
		return memory.Device()
	}
	return nil
}
