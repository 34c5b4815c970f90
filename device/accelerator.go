package device

// Accelerator is what a driver implements for one open device: memory, and streams that copy it. Pass it to [New], or
// [Register] a driver that opens it. A runtime with an allocator of its own can implement it too.
//
// Its methods may be called from any goroutine, and at the same time. A failure after which the device runs nothing more,
// here or in a [Stream], wraps [ErrLost].
type Accelerator interface {
	// Info describes the device. It always gives the same.
	Info() Info

	// Alloc returns the handle of size bytes of device memory, which hold no particular value. size is positive, and a
	// handle is not 0. If there is no room, the error wraps [ErrOutOfMemory], and the device stays usable.
	Alloc(size int) (Handle, error)
	// Free gives back what Alloc has returned. No work that uses it is under way.
	Free(memory Handle)

	// AllocPageLocked is Alloc for host memory that streams can copy from and to. It is aligned to at least 8 bytes.
	AllocPageLocked(size int) ([]byte, error)
	// FreePageLocked gives back what AllocPageLocked has returned.
	FreePageLocked(memory []byte)

	// NewStream returns a stream whose work does not wait for that of any other.
	NewStream() (Stream, error)

	// Close is the last call. All memory has been freed, and all streams have been closed.
	Close() error
}

// Info describes a device.
type Info struct {
	// Model is for people, such as "NVIDIA H100".
	Model string
	// MemoryBytes is the size of its memory, or 0 if that is not known.
	MemoryBytes int64
	// HandlesArePointers says that a [Handle] is an address, as in CUDA, so that memory with different handles may overlap.
	HandlesArePointers bool
}

// Handle stands for a block of device memory. It is a pointer, as in CUDA, or is opaque, as an OpenCL buffer is.
type Handle uintptr

// Address is a place in device memory: so many bytes into a block.
type Address struct {
	Handle Handle
	Offset int
}

// Stream runs work on a device in the order in which it is given: CUDA's stream, or OpenCL's in-order queue. A driver's own
// functions launch kernels on it.
//
// Its methods only start work, and are called by one goroutine at a time. One that returns an error has started nothing.
// A copy is of at least one byte, at any offset. Its slice is any part of memory from [Accelerator.AllocPageLocked], which
// is left alone until an event has shown that the copy has ended.
type Stream interface {
	// Upload copies from the host to the device.
	Upload(dst Address, src []byte) error
	// Download copies from the device to the host.
	Download(dst []byte, src Address) error
	// Copy copies within the device. The two ranges do not overlap, but may lie in one block.
	Copy(dst, src Address, size int) error

	// Record returns an event for all the work so far, and sees to it that this work gets under way.
	Record() Event

	// Close is the last call. The Wait of every event has returned.
	Close() error
}

// Event is a point in a stream.
type Event interface {
	// Wait blocks until the work before the event has ended, and touches no memory any more. It returns the first failure
	// of the work since the stream's previous event.
	//
	// It returns after a fault too. CUDA and OpenCL then drop their callbacks, so a driver must not wait for one alone.
	//
	// Wait is called exactly once, from any goroutine, perhaps while the stream is given more work. It frees the event.
	Wait() error
}
