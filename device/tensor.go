package device

import (
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
)

// Empty returns a tensor on the device whose elements have no particular value, with a variable of its own. No shape
// means a scalar.
//
// It takes its memory from the pool when an op first uses it. If there is no room, that op fails with [ErrOutOfMemory],
// and the next one tries again. The engine's Free returns the memory to the pool. That of a tensor that is merely dropped
// returns once the garbage collector has found it.
func (d *Device) Empty(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return d.newTensor(&allocation{device: d}, dtype, shape)
}

// Zeros is [Device.Empty] for a tensor that starts as zero bytes.
func (d *Device) Zeros(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return d.newTensor(&allocation{device: d, startsAsZeros: true}, dtype, shape)
}

// Wrap returns a tensor on a runtime's own memory, with no copy, and with a variable of its own. To guard it with yours,
// give its Buffer to [tensor.On]. The runtime keeps the memory valid while ops use it, and frees it.
func (d *Device) Wrap(at Address, dtype tensor.DType, shape ...int) *tensor.Tensor {
	a := &allocation{device: d, wrapped: true, offset: at.Offset}
	a.handle.Store(uintptr(at.Handle))
	t := d.newTensor(a, dtype, shape)
	if at.Offset < 0 || (at.Handle == 0 && t.Len() > 0) {
		panic(fmt.Sprintf("device: cannot wrap byte %d of the handle %#x as %v", at.Offset, at.Handle, t))
	}
	return t
}

func (d *Device) newTensor(a *allocation, dtype tensor.DType, shape []int) *tensor.Tensor {
	b := a.buffer(dtype, count(shape))
	(*dep.Var)(&a.guard).SetMemory(a)
	return tensor.On(&a.guard, b).Reshape(shape...)
}

func count(shape []int) int {
	n := 1
	for _, dimension := range shape {
		if dimension < 0 || (dimension > 0 && n > math.MaxInt/dimension) {
			panic(fmt.Sprintf("device: shape %v is negative or too large", shape))
		}
		n *= dimension
	}
	return n
}

// Of returns the device that b is on, or nil if it is on the host.
func Of(b tensor.Buffer) *Device {
	if a, _ := allocationOf(b); a != nil {
		return a.device
	}
	return nil
}

// Locate returns where b begins, for a kernel's argument. It takes b's memory from the pool if no op has yet. The address
// holds until the tensor is freed or dropped, and in a [Launch] at least until that work has ended.
// An empty buffer may have the zero Address.
//
// It fails if b is not on this device, has been freed or finds no room, and if the device is lost or closed.
func (d *Device) Locate(b tensor.Buffer) (Address, error) {
	at, err := d.locate(b)
	if err == nil {
		a, _ := allocationOf(b)
		d.keepForLaunches(a)
	}
	return at, err
}

// locate is Locate for a caller that keeps b until its work has ended.
func (d *Device) locate(b tensor.Buffer) (Address, error) {
	a, offset := allocationOf(b)
	if a != nil && a.device != d && a.device.name == d.name {
		return Address{}, fmt.Errorf("%s belongs to another Open of that device: copy it with device.Copy", describe(b))
	}
	if a == nil || a.device != d {
		return Address{}, fmt.Errorf("%s is not on %s: copy it with device.Copy", describe(b), d)
	}
	if err := a.ensureMemory(); err != nil {
		return Address{}, err
	}
	return a.address(offset), nil
}

var errFreed = errors.New("its memory has been freed")

func describe(b tensor.Buffer) string {
	place := "the host"
	if memory, _ := staging.MemoryOf(b); memory != nil {
		place = memory.DeviceName()
	}
	return fmt.Sprintf("a buffer of %d %v on %s", b.Len(), b.DType(), place)
}
