package staging

import (
	"fmt"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// Prepare makes sure that buffers can be used. It fails if a device is out of memory, lost or closed, or if a buffer has
// been freed. Nothing has then been changed, so a caller can fail its op and go on.
func Prepare(buffers ...tensor.Buffer) error {
	for _, b := range buffers {
		if memory, _ := memoryOf(b); memory != nil {
			if err := memory.Prepare(); err != nil {
				return err
			}
		}
	}
	return nil
}

// PrepareTensors is [Prepare] for tensors, of which any may be nil.
func PrepareTensors(tensors ...*tensor.Tensor) error {
	for _, t := range tensors {
		if t != nil && t.OnDevice() {
			if err := Prepare(t.Buffer()); err != nil {
				return err
			}
		}
	}
	return nil
}

// AnyOnDevice tells whether one of the tensors is on a device. Any may be nil.
func AnyOnDevice(tensors ...*tensor.Tensor) bool {
	for _, t := range tensors {
		if t != nil && t.OnDevice() {
			return true
		}
	}
	return false
}

// NeedHost returns the error of an op that cannot take device tensors, which names the first one. Any may be nil.
func NeedHost(tensors ...*tensor.Tensor) error {
	for _, t := range tensors {
		if AnyOnDevice(t) {
			return fmt.Errorf("the tensor %v is not in host memory, which is all that this takes: copy it with device.Copy", t)
		}
	}
	return nil
}

// NewBeside returns n elements that live where b does. On a device they have no particular value, and take no memory
// until they are used. [Release] gives that back sooner than the garbage collector would.
func NewBeside(b tensor.Buffer, dtype tensor.DType, n int) tensor.Buffer {
	if device := DeviceOf(b); device != nil {
		return device.NewBuffer(dtype, n)
	}
	return tensor.NewBuffer(dtype, n)
}

// Release ends the use of a buffer of [NewBeside].
func Release(b tensor.Buffer) {
	if memory, _ := memoryOf(b); memory != nil {
		memory.Release()
	}
}

// Size returns the bytes in b.
func Size(b tensor.Buffer) int { return b.Len() * b.DType().Size() }

// As returns the memory of b as another dtype, of which it must hold a whole number.
func As(dtype tensor.DType, b tensor.Buffer) tensor.Buffer {
	if memory, offset := b.DeviceMemory(); memory != nil {
		return tensor.BufferOnDevice(dtype, memory, offset, Size(b)/dtype.Size())
	}
	return tensor.BufferOfBytes(dtype, b.Bytes())
}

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
	memoryA, offsetA := memoryOf(a)
	memoryB, offsetB := memoryOf(b)
	if memoryA == nil || memoryB == nil {
		return 0, false
	}
	bytes, ok = memoryA.Distance(memoryB)
	return bytes + offsetB - offsetA, ok
}
