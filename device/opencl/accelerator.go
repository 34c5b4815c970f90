package opencl

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/dustin/go-humanize"

	"github.com/varflow/varflow/device"
)

// accelerator implements device.Accelerator. A device.Handle is a cl_mem.
type accelerator struct {
	cl      *library
	context Context
	id      DeviceID
	info    device.Info

	maxBufferBytes, localBytes uint64
	// subBufferAlignment divides the offsets, in bytes, at which a sub-buffer may begin.
	subBufferAlignment int

	// queue is for the commands that place, map and unmap memory. They must not wait for the work of any stream.
	queue CommandQueue

	mu       sync.Mutex
	mapped   map[*byte]uintptr // the buffer of each block of page-locked memory
	programs map[*Program]struct{}
	failed   []Event

	// closeMu is held to read by the calls that no device keeps from overlapping Close.
	closeMu sync.RWMutex
	closed  bool
}

// newAccelerator takes a reference of its own to the context.
func newAccelerator(l *library, context Context, id DeviceID) (device.Accelerator, error) {
	info, infoErr := l.describe(id)
	maxBufferBytes, maxErr := query[uint64](&l.getDeviceInfo, uintptr(id), clDeviceMaxMemAllocSize)
	localBytes, localErr := query[uint64](&l.getDeviceInfo, uintptr(id), clDeviceLocalMemSize)
	alignmentBits, alignmentErr := query[uint32](&l.getDeviceInfo, uintptr(id), clDeviceMemBaseAddrAlign)
	if err := errors.Join(infoErr, maxErr, localErr, alignmentErr); err != nil {
		return nil, err
	}
	a := &accelerator{
		cl: l, context: context, id: id, info: info,
		maxBufferBytes: maxBufferBytes, localBytes: localBytes, subBufferAlignment: max(int(alignmentBits/8), 1),
		mapped: map[*byte]uintptr{}, programs: map[*Program]struct{}{},
	}
	var err error
	if a.queue, err = a.newQueue(); err != nil {
		return nil, err
	}
	if err := l.retainContext.call(uintptr(context)); err != nil {
		l.releaseQueue.drop(uintptr(a.queue))
		return nil, err
	}
	return a, nil
}

func acceleratorOf(d *device.Device) (*accelerator, error) {
	if d == nil {
		return nil, errors.New("opencl: nil device")
	}
	a, ok := d.Accelerator().(*accelerator)
	if !ok {
		return nil, fmt.Errorf("opencl: %s is not an OpenCL device", d)
	}
	return a, nil
}

// whileOpen runs fn, unless the accelerator has been closed. Close waits for it.
func (a *accelerator) whileOpen(fn func() error) error {
	a.closeMu.RLock()
	defer a.closeMu.RUnlock()
	if a.closed {
		return device.ErrClosed
	}
	return fn()
}

func (a *accelerator) Info() device.Info { return a.info }

func (a *accelerator) Alloc(size int) (device.Handle, error) {
	buffer, err := a.newBuffer(clMemReadWrite, size)
	if err != nil {
		return 0, err
	}
	// Implementations find room for a buffer when a command first uses it. This one makes a lack of room fail here, where the
	// pool can still give back what it keeps.
	var placed Event
	err = a.cl.migrate.call(uintptr(a.queue), 1, uintptr(unsafe.Pointer(&buffer)), clMigrateMemObjectContentUndefined,
		0, 0, uintptr(unsafe.Pointer(&placed)))
	if err == nil {
		err = a.await(command{a.cl.migrate.name, placed})
	}
	if err != nil {
		a.cl.releaseBuffer.drop(buffer)
		return 0, a.allocationFailure(err)
	}
	return device.Handle(buffer), nil
}

func (a *accelerator) newBuffer(flags uintptr, size int) (uintptr, error) {
	if uint64(size) > a.maxBufferBytes {
		return 0, fmt.Errorf("%w: the device's largest buffer has %s (CL_DEVICE_MAX_MEM_ALLOC_SIZE)",
			device.ErrOutOfMemory, humanize.IBytes(a.maxBufferBytes))
	}
	buffer, err := a.cl.createBuffer.create(uintptr(a.context), flags, uintptr(size), 0)
	return buffer, a.allocationFailure(err)
}

// allocationFailure is failure for a call that takes memory. Implementations report a lack of room in four ways.
func (a *accelerator) allocationFailure(err error) error {
	err = a.failure(err)
	code, _ := errors.AsType[status](err)
	lacksRoom := code == clMemObjectAllocationFailure || code == clOutOfResources || code == clOutOfHostMemory || code == clInvalidBufferSize
	if lacksRoom && !errors.Is(err, device.ErrLost) {
		return fmt.Errorf("%w: %w", device.ErrOutOfMemory, err)
	}
	return err
}

func (a *accelerator) Free(memory device.Handle) { a.cl.releaseBuffer.drop(uintptr(memory)) }

// AllocPageLocked maps a buffer in the host's memory, which is how OpenCL gives out memory that it can copy directly. No
// command ever names that buffer, so it may stay mapped.
func (a *accelerator) AllocPageLocked(size int) ([]byte, error) {
	buffer, err := a.newBuffer(clMemReadWrite|clMemAllocHostPtr, size)
	if err != nil {
		return nil, err
	}
	address, err := a.cl.mapBuffer.create(uintptr(a.queue), buffer, clTrue, clMapRead|clMapWrite, 0, uintptr(size), 0, 0, 0)
	if err != nil {
		a.cl.releaseBuffer.drop(buffer)
		return nil, a.allocationFailure(err)
	}
	first := *(**byte)(unsafe.Pointer(&address))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mapped[first] = buffer
	return unsafe.Slice(first, size), nil
}

func (a *accelerator) FreePageLocked(memory []byte) {
	first := unsafe.SliceData(memory)
	a.mu.Lock()
	buffer := a.mapped[first]
	delete(a.mapped, first)
	a.mu.Unlock()

	// Only a lost device fails to unmap, and the buffer is released all the same.
	var unmapped Event
	if a.cl.unmap.call(uintptr(a.queue), buffer, uintptr(unsafe.Pointer(first)), 0, 0, uintptr(unsafe.Pointer(&unmapped))) == nil {
		_ = a.await(command{a.cl.unmap.name, unmapped})
	}
	a.cl.releaseBuffer.drop(buffer)
}

func (a *accelerator) newQueue() (CommandQueue, error) {
	queue, err := a.cl.createQueue.create(uintptr(a.context), uintptr(a.id), 0)
	return CommandQueue(queue), err
}

func (a *accelerator) NewStream() (device.Stream, error) {
	queue, err := a.newQueue()
	if err != nil {
		return nil, a.failure(err)
	}
	return &stream{accelerator: a, queue: queue}, nil
}

// failure returns the error to report for that of a call, which may be nil.
func (a *accelerator) failure(err error) error {
	if code, ok := errors.AsType[status](err); !ok || code.blamesTheArguments() {
		return err
	}
	return a.fault(err)
}

// fault returns the error to report for work that has failed. OpenCL leaves it to the implementation whether a context can
// be used after that, and no status says so. The way to know is to give it a command.
func (a *accelerator) fault(err error) error {
	var marker Event
	probeErr := a.cl.marker.call(uintptr(a.queue), 0, 0, uintptr(unsafe.Pointer(&marker)))
	if probeErr == nil {
		probeErr = a.await(command{a.cl.marker.name, marker})
	}
	if probeErr != nil {
		return fmt.Errorf("%w: %w", device.ErrLost, err)
	}
	return err
}

func (a *accelerator) Close() error {
	a.closeMu.Lock()
	defer a.closeMu.Unlock()
	if a.closed {
		return nil
	}
	a.closed = true
	for p := range a.programs {
		p.release()
	}
	for _, e := range a.failed {
		a.cl.releaseEvent.drop(uintptr(e))
	}
	a.programs, a.failed = nil, nil
	return errors.Join(a.cl.releaseQueue.call(uintptr(a.queue)), a.cl.releaseContext.call(uintptr(a.context)))
}
