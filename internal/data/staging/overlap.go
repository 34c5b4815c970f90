package staging

import (
	"unsafe"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// Overlap tells whether a and b share a byte.
func Overlap(a, b tensor.Buffer) bool {
	if !a.OnDevice() && !b.OnDevice() {
		return kernel.Overlap(a.Bytes(), b.Bytes())
	}
	ahead, ok := distance(a, b)
	return ok && a.Len() > 0 && b.Len() > 0 && ahead < Size(a) && -ahead < Size(b)
}

// Same tells whether a and b are the very same memory.
func Same(a, b tensor.Buffer) bool {
	if !a.OnDevice() && !b.OnDevice() {
		return kernel.Same(a.Bytes(), b.Bytes())
	}
	ahead, ok := distance(a, b)
	return Size(a) == Size(b) && (a.Len() == 0 || (ok && ahead == 0))
}

// Shifted tells whether a and b overlap without being the same, which element-wise routines cannot handle.
func Shifted(a, b tensor.Buffer) bool { return Overlap(a, b) && !Same(a, b) }

// distance tells by how many bytes b begins after a. ok is false unless they are on one device, and may overlap.
func distance(a, b tensor.Buffer) (bytes int, ok bool) {
	memoryA, offsetA := MemoryOf(a)
	memoryB, offsetB := MemoryOf(b)
	if memoryA == nil || memoryB == nil {
		return 0, false
	}
	bytes, ok = memoryA.Distance(memoryB)
	return bytes + offsetB - offsetA, ok
}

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
	memory, offset := MemoryOf(b)
	if memory == nil {
		return Space{}, uintptr(unsafe.Pointer(unsafe.SliceData(b.Bytes())))
	}
	block, address := memory.Position()
	return Space{device: memory.Device(), block: block}, address + uintptr(offset)
}

// FixedPosition is [Position] for a buffer that need not be prepared, and does not change when it is. Memory of a device's
// pool has no address until then, so each such tensor is a space of its own, with its views.
func FixedPosition(b tensor.Buffer) (space Space, address uintptr) {
	if memory, offset := MemoryOf(b); memory != nil && memory.Pooled() {
		return Space{pooled: memory}, uintptr(offset)
	}
	return Position(b)
}
