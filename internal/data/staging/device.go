package staging

import (
	"context"

	"github.com/varflow/varflow/internal/data/rawbuffer"
	"github.com/varflow/varflow/tensor"
)

// Memory is the device memory of one tensor and its views.
type Memory interface {
	rawbuffer.DeviceMemory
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
	// OpenCopier returns a stream that only the caller uses. The device stays open until that is closed.
	OpenCopier() (Copier, error)
	// Hold keeps the device open until release is called.
	Hold() (release func(), err error)
	// Lose makes the device's pending and later work fail, with an error that wraps cause and device.ErrLost. Its memory
	// is never given back to the driver.
	Lose(cause error)
}

// Copier is a stream of copies, which run in order. Their buffers are on its device, and their slices are page-locked.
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

// BufferIn returns size bytes of memory, from offset on.
func BufferIn(memory Memory, dtype tensor.DType, offset, size int) tensor.Buffer {
	form := rawbuffer.FormOf(uint8(dtype), dtype.Size())
	form.Memory, form.Offset, form.Size = memory, offset, size
	return tensor.Buffer(rawbuffer.New(nil, &form))
}

// MemoryOf returns the memory that b lies in, and the bytes of it that come before b. The memory is nil on the host.
func MemoryOf(b tensor.Buffer) (memory Memory, offset int) {
	if !b.OnDevice() {
		return nil, 0
	}
	form := rawbuffer.Buffer(b).Form()
	return form.Memory.(Memory), form.Offset
}

// DeviceOf returns nil for a buffer on the host.
func DeviceOf(b tensor.Buffer) Device {
	if memory, _ := MemoryOf(b); memory != nil {
		return memory.Device()
	}
	return nil
}
