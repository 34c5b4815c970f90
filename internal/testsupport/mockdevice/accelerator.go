package mockdevice

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/tensor"
)

// rubbish is in all memory that has not been written.
const rubbish = 0xdb

// Accelerator implements device.Accelerator. The zero value is ready to use, and has memory without limit.
type Accelerator struct {
	// Capacity, if positive, is the most bytes that Alloc gives out.
	Capacity int

	mu         sync.Mutex
	blocks     []block // of device memory, in the order of their addresses
	pageLocked []block
	allocated  int
	streams    int
	counts     Counts
	nextFault  error
	untilFault int // the work that is to succeed before nextFault
	lost       error
}

// block is some memory. On the device, its bytes are not at its address.
type block struct {
	address uintptr
	data    []byte
	unmap   func()
}

// Counts is what an accelerator has been asked to do.
type Counts struct {
	Allocs, Copies, Events int
	Uploaded, Downloaded   int // in bytes
}

// Counts returns the figures so far.
func (a *Accelerator) Counts() Counts {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.counts
}

// FailNext makes the next work of any stream fail with cause, which its event reports. The device stays usable.
func (a *Accelerator) FailNext(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.nextFault, a.untilFault = cause, 0
}

// FailAfter is [Accelerator.FailNext] for the work that comes after so many more copies or kernels have succeeded.
func (a *Accelerator) FailAfter(successes int, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.nextFault, a.untilFault = cause, successes
}

// Lose makes all work from now on fail, with an error that wraps cause and device.ErrLost.
func (a *Accelerator) Lose(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lost = fmt.Errorf("%w: %w", device.ErrLost, cause)
}

// fault returns the error with which the next work fails, or nil.
func (a *Accelerator) fault() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.untilFault > 0 {
		a.untilFault--
		return a.lost
	}
	err := cmp.Or(a.lost, a.nextFault)
	a.nextFault = nil
	return err
}

// Info implements device.Accelerator.
func (a *Accelerator) Info() device.Info { return device.Info{Model: "mock", HandlesArePointers: true} }

// Alloc implements device.Accelerator.
func (a *Accelerator) Alloc(size int) (device.Handle, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if size > maxBlockBytes || (a.Capacity > 0 && size > a.Capacity-a.allocated) {
		return 0, device.ErrOutOfMemory
	}
	address, unmap, err := mapWithNoAccess(size)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", device.ErrOutOfMemory, err)
	}
	a.blocks = insert(a.blocks, block{address, newRubbish(size), unmap})
	a.allocated += size
	a.counts.Allocs++
	return device.Handle(address), nil
}

// maxBlockBytes keeps a test of running out from exhausting the machine.
const maxBlockBytes = 1 << 30

// Free implements device.Accelerator. It panics for memory that Alloc has not given.
func (a *Accelerator) Free(memory device.Handle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var freed block
	a.blocks, freed = remove(a.blocks, uintptr(memory))
	a.allocated -= len(freed.data)
	freed.unmap()
}

// AllocPageLocked implements device.Accelerator.
func (a *Accelerator) AllocPageLocked(size int) ([]byte, error) {
	if size > maxBlockBytes {
		return nil, device.ErrOutOfMemory
	}
	data := newRubbish(size)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pageLocked = insert(a.pageLocked, block{address: addressOf(data), data: data})
	return data, nil
}

// FreePageLocked implements device.Accelerator. It panics for memory that AllocPageLocked has not given.
func (a *Accelerator) FreePageLocked(memory []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pageLocked, _ = remove(a.pageLocked, addressOf(memory))
}

// Close implements device.Accelerator. It fails if anything is still open.
func (a *Accelerator) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.blocks) > 0 || len(a.pageLocked) > 0 || a.streams != 0 {
		return fmt.Errorf("%d blocks, %d page-locked ones and %d streams are left", len(a.blocks), len(a.pageLocked), a.streams)
	}
	return nil
}

// Memory returns size bytes of device memory, as a kernel sees them. It fails unless they lie in one block.
func (a *Accelerator) Memory(at device.Address, size int) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	data, ok := find(a.blocks, uintptr(at.Handle)+uintptr(at.Offset), size)
	if !ok {
		return nil, fmt.Errorf("%d bytes at %#x+%d are not device memory", size, at.Handle, at.Offset)
	}
	return data, nil
}

var errPageable = errors.New("the host memory of a copy is not page-locked")

func (a *Accelerator) checkPageLocked(data []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, ok := find(a.pageLocked, addressOf(data), len(data)); !ok {
		return errPageable
	}
	return nil
}

func newRubbish(size int) []byte {
	data := tensor.NewBuffer(tensor.U8, size).Bytes() // aligned for every dtype
	for filled := copy(data, bytes.Repeat([]byte{rubbish}, 64)); filled < size; filled *= 2 {
		copy(data[filled:], data[:filled])
	}
	return data
}

func addressOf(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func search(blocks []block, address uintptr) (place int, found bool) {
	return slices.BinarySearchFunc(blocks, address, func(b block, address uintptr) int { return cmp.Compare(b.address, address) })
}

func insert(blocks []block, b block) []block {
	place, _ := search(blocks, b.address)
	return slices.Insert(blocks, place, b)
}

func remove(blocks []block, address uintptr) (rest []block, removed block) {
	place, found := search(blocks, address)
	if !found {
		panic(fmt.Sprintf("mockdevice: %#x is freed, and is no block", address))
	}
	removed = blocks[place]
	return slices.Delete(blocks, place, place+1), removed
}

// find returns the bytes of a range that is not empty, and lies in one of the blocks.
func find(blocks []block, address uintptr, size int) (data []byte, ok bool) {
	place, atStart := search(blocks, address)
	if !atStart {
		place--
	}
	if place < 0 || size <= 0 {
		return nil, false
	}
	b := blocks[place]
	if from := int(address - b.address); from+size <= len(b.data) {
		return b.data[from : from+size], true
	}
	return nil, false
}
