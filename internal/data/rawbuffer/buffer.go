package rawbuffer

import (
	"context"
	"math/bits"
)

// Buffer converts to and from a tensor.Buffer.
type Buffer struct {
	bytes []byte // nil on a device
	form  *Form  // nil in the zero Buffer
}

// Form is all of a Buffer but its host memory, and never changes. It is behind a pointer because the compiler keeps no
// struct of more than four words in registers.
type Form struct {
	DType uint8
	// Shift turns a count of elements into bytes.
	Shift uint8
	// On a device, the buffer is Size bytes of Memory, from Offset on. On the host these are zero.
	Memory       DeviceMemory
	Offset, Size int
}

// FormOf returns the form of host buffers whose elements have this size, which is a power of two.
func FormOf(dtype uint8, elementSize int) Form {
	return Form{DType: dtype, Shift: uint8(bits.TrailingZeros(uint(elementSize)))}
}

// DeviceMemory is a staging.Memory, which this package cannot name.
type DeviceMemory interface {
	// DeviceName is for messages, such as "opencl:0".
	DeviceName() string
}

// ScanDevice shows visit the bytes of a buffer on a device, piece by piece, and nothing if they have no value yet. Package
// staging sets it, which package tensor cannot import, and without which there is no such buffer.
var ScanDevice func(ctx context.Context, b Buffer, visit func(offset int, piece []byte) error) error

// New takes nil bytes for a buffer on a device.
func New(bytes []byte, form *Form) Buffer { return Buffer{bytes, form} }

// HostBytes returns nil for a buffer on a device.
func (b Buffer) HostBytes() []byte { return b.bytes }

// Form returns nil for the zero Buffer.
func (b Buffer) Form() *Form { return b.form }
