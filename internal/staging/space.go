package staging

import (
	"unsafe"

	"github.com/varflow/varflow/tensor"
)

// Space is memory whose bytes are numbered in one row: the host's, that of a device with pointers, or one block of any other
// device. Buffers in different spaces do not overlap. The zero value is the host's.
type Space struct {
	device Device
	block  uintptr
	pooled Memory // only for FixedPosition
}

// Position returns where a prepared buffer begins. Sorting by it finds the overlaps among many buffers, for which
// [Overlap] would have to try every pair.
func Position(b tensor.Buffer) (space Space, address uintptr) {
	memory, offset := memoryOf(b)
	if memory == nil {
		return Space{}, uintptr(unsafe.Pointer(unsafe.SliceData(b.Bytes())))
	}
	block, address := memory.Position()
	return Space{device: memory.Device(), block: block}, address + uintptr(offset)
}

// FixedPosition is [Position] for a buffer that need not be prepared, and does not change when it is. Memory of a device's
// pool has no address until then, so each such tensor is a space of its own, with its views.
func FixedPosition(b tensor.Buffer) (space Space, address uintptr) {
	if memory, offset := memoryOf(b); memory != nil && memory.Pooled() {
		return Space{pooled: memory}, uintptr(offset)
	}
	return Position(b)
}

// HasValue is false for device memory that has been freed, or that began with no particular value and has never been used.
func HasValue(b tensor.Buffer) bool {
	memory, _ := memoryOf(b)
	return memory == nil || memory.HasValue()
}
