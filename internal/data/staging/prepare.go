package staging

import (
	"fmt"

	"github.com/varflow/varflow/tensor"
)

// Prepare makes sure that buffers can be used. It fails if a device is out of memory, lost or closed, or if a buffer has
// been freed. Nothing has then been changed, so a caller can fail its op and go on.
func Prepare(buffers ...tensor.Buffer) error {
	for _, b := range buffers {
		if memory, _ := MemoryOf(b); memory != nil {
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

// HasValue is false for device memory that has been freed, or that began with no particular value and has never been used.
func HasValue(b tensor.Buffer) bool {
	memory, _ := MemoryOf(b)
	return memory == nil || memory.HasValue()
}
