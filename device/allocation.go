package device

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// allocation is the memory of a device tensor and of its views. It implements staging.Memory.
//
// It holds the tensor's variable, so that an op that declares the tensor keeps the memory from the garbage collector.
type allocation struct {
	guard  vars.Var
	device *Device
	size   int

	startsAsZeros bool
	wrapped       bool // it is a runtime's, and not the pool's
	offset        int  // of wrapped memory, in its block

	mu     sync.Mutex     // is held to take and to release the memory
	handle atomic.Uintptr // 0 while there is none
	freed  atomic.Bool
}

func allocationOf(b tensor.Buffer) (a *allocation, offset int) {
	memory, offset := staging.MemoryOf(b)
	a, _ = memory.(*allocation)
	return a, offset
}

// buffer gives a new allocation its size, and returns all of it.
func (a *allocation) buffer(dtype tensor.DType, n int) tensor.Buffer {
	if dtype.Size() == 0 || n > math.MaxInt/dtype.Size() {
		panic(fmt.Sprintf("device: a tensor of %d elements of %v", n, dtype))
	}
	a.size = n * dtype.Size()
	return staging.BufferIn(a, dtype, 0, a.size)
}

func (a *allocation) address(offset int) Address {
	return Address{Handle: Handle(a.handle.Load()), Offset: a.offset + offset}
}

func (a *allocation) DeviceName() string { return a.device.name }

func (a *allocation) Device() staging.Device { return stagingDevice{a.device} }

func (a *allocation) Prepare() error {
	if err := a.device.Err(); err != nil {
		return err
	}
	return a.ensureMemory()
}

// ensureMemory is Prepare for work that is under way, and so may go on while the device is being closed.
func (a *allocation) ensureMemory() error {
	if err := a.check(); err != nil || a.size == 0 || a.handle.Load() != 0 {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.check(); err != nil || a.handle.Load() != 0 {
		return err
	}
	handle, err := a.take()
	a.handle.Store(uintptr(handle))
	return err
}

func (a *allocation) check() error {
	if a.freed.Load() {
		return fmt.Errorf("a tensor on %s: %w", a.device, errFreed)
	}
	if d := a.device; d.lost.Load() != nil || d.freed.Load() {
		return d.Err()
	}
	return nil
}

// take returns a block with the allocation's first value, or 0.
func (a *allocation) take() (Handle, error) {
	d := a.device
	if err := d.enter(); err != nil {
		return 0, err
	}
	defer d.leave()
	handle, err := d.memory.take(a, a.size)
	if err != nil || !a.startsAsZeros {
		return handle, d.noteFailure(err)
	}
	// The block is cleared through a wrapper, before its handle is published for other readers.
	if err := staging.Clear(context.Background(), d.Wrap(Address{Handle: handle}, tensor.U8, a.size).Buffer()); err != nil {
		d.memory.put(handle)
		return 0, err
	}
	return handle, nil
}

func (a *allocation) Release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.freed.Store(true)
	if handle := Handle(a.handle.Swap(0)); handle != 0 && !a.wrapped {
		a.device.memory.put(handle)
	}
}

func (a *allocation) Distance(other staging.Memory) (bytes int, ok bool) {
	b, _ := other.(*allocation)
	if b == a {
		return 0, true
	}
	if b == nil || b.device != a.device {
		return 0, false
	}
	from, to := a.address(0), b.address(0)
	switch {
	case from.Handle == 0 || to.Handle == 0:
		return 0, false
	case from.Handle == to.Handle || a.device.pointers:
		return int(to.Handle-from.Handle) + to.Offset - from.Offset, true
	}
	return 0, false
}

func (a *allocation) Position() (block, address uintptr) {
	at := a.address(0)
	if a.device.pointers {
		return 0, uintptr(at.Handle) + uintptr(at.Offset)
	}
	return uintptr(at.Handle), uintptr(at.Offset)
}

func (a *allocation) Pooled() bool { return !a.wrapped }

func (a *allocation) HasValue() bool {
	return !a.freed.Load() && (a.startsAsZeros || a.size == 0 || a.handle.Load() != 0)
}
