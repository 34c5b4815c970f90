package tensor

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"unsafe"

	"github.com/varflow/varflow/internal/data/rawbuffer"
)

// Buffer is a dtype and its bytes, in host memory or on a device. Like a slice, a copy of it shares the memory.
// The zero value is empty and has no dtype.
type Buffer rawbuffer.Buffer

// hostForms has the one form that all host buffers of a dtype share.
var hostForms = func() (forms [len(dtypes)]rawbuffer.Form) {
	for dtype := range forms {
		forms[dtype] = rawbuffer.FormOf(uint8(dtype), DType(dtype).Size())
	}
	return forms
}()

func onHost(bytes []byte, dtype DType) Buffer { return Buffer(rawbuffer.New(bytes, &hostForms[dtype])) }

// NewBuffer returns n zeros.
func NewBuffer(dtype DType, n int) Buffer {
	size := elementSize(dtype)
	if n < 0 || n > (math.MaxInt-7)/size {
		panic(fmt.Sprintf("tensor: a buffer of %d elements", n))
	}
	words := make([]uint64, (n*size+7)/8) // aligned for every dtype
	return onHost(bytesOf(words)[:n*size:n*size], dtype)
}

// BufferOf wraps data without a copy.
func BufferOf[T Element](data []T) Buffer { return onHost(bytesOf(data), DTypeOf[T]()) }

// BufferOfHalves wraps half floats of any Go type without a copy. dtype is F16 or BF16.
func BufferOfHalves[T ~uint16](dtype DType, data []T) Buffer {
	if dtype != F16 && dtype != BF16 {
		panic(fmt.Sprintf("tensor: %v is not a half float", dtype))
	}
	return onHost(bytesOf(data), dtype)
}

// BufferOfBytes wraps raw memory, such as a mapped file, without a copy. It must be aligned for dtype and hold a whole
// number of elements, in the machine's byte order. C64 is aligned as F32 is, and every other dtype to its size.
func BufferOfBytes(dtype DType, data []byte) Buffer {
	size := elementSize(dtype)
	if len(data)%size != 0 {
		panic(fmt.Sprintf("tensor: %d bytes are not a whole number of %v", len(data), dtype))
	}
	if len(data) > 0 && uintptr(unsafe.Pointer(&data[0]))%uintptr(dtype.alignment()) != 0 {
		panic(fmt.Sprintf("tensor: memory is not aligned for %v", dtype))
	}
	return onHost(slices.Clip(data), dtype)
}

// Elements returns b's memory as a slice. It panics if T is not of b's dtype, or if b is on a device. A type based on
// uint16 that does not tell which half float it is fits both. For a dtype that has no arithmetic, U16 among them, use
// [StoredElements].
func Elements[T Element](b Buffer) []T {
	if d, own := dtypeOf[T](), b.DType(); d != own && (d != 0 || (own != F16 && own != BF16)) {
		panic(misuse(own, reflect.TypeFor[T]()))
	}
	return elementsOf[T](b)
}

// misuse words the panic of [Elements].
func misuse(dtype DType, t reflect.Type) string {
	text := fmt.Sprintf("tensor: %v data used as %v", dtype, t)
	if dtype != 0 && !dtype.HasArithmetic() {
		text += ": use StoredElements"
	}
	return text
}

func elementsOf[T Element | Stored](b Buffer) []T {
	bytes := b.Bytes()
	if len(bytes) == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&bytes[0])), b.Len())
}

// DType returns the type of the elements.
func (b Buffer) DType() DType {
	form := rawbuffer.Buffer(b).Form()
	if form == nil {
		return 0
	}
	return DType(form.DType)
}

// Len returns the number of elements.
func (b Buffer) Len() int {
	form := rawbuffer.Buffer(b).Form()
	if form == nil {
		return 0
	}
	size := len(rawbuffer.Buffer(b).HostBytes()) + form.Size // one of them is zero
	return size >> form.Shift
}

// OnDevice tells whether b is in memory that the host cannot read.
func (b Buffer) OnDevice() bool {
	form := rawbuffer.Buffer(b).Form()
	return form != nil && form.Memory != nil
}

// Bytes returns b's memory. It panics if b is on a device.
func (b Buffer) Bytes() []byte {
	bytes := rawbuffer.Buffer(b).HostBytes()
	if bytes == nil && b.OnDevice() {
		panic("tensor: the host cannot use data that is on a device: copy it with device.Copy")
	}
	return bytes
}

// Slice returns the elements from from up to to, without a copy.
func (b Buffer) Slice(from, to int) Buffer {
	raw := rawbuffer.Buffer(b)
	form, bytes := raw.Form(), raw.HostBytes()
	if form == nil || form.Memory != nil || from < 0 || to < from || to > len(bytes)>>form.Shift {
		return b.sliceSlowly(from, to)
	}
	return Buffer(rawbuffer.New(bytes[from<<form.Shift:to<<form.Shift:to<<form.Shift], form))
}

// sliceSlowly has the rare cases of Slice, which would slow the usual one down.
func (b Buffer) sliceSlowly(from, to int) Buffer {
	if from < 0 || to < from || to > b.Len() {
		panic(fmt.Sprintf("tensor: slice [%d:%d] of %d elements", from, to, b.Len()))
	}
	if !b.OnDevice() {
		return b // It is the zero Buffer.
	}
	part := *rawbuffer.Buffer(b).Form()
	part.Offset += from << part.Shift
	part.Size = (to - from) << part.Shift
	return Buffer(rawbuffer.New(nil, &part))
}

func elementSize(dtype DType) int {
	size := dtype.Size()
	if size == 0 {
		panic(fmt.Sprintf("tensor: unknown %v", dtype))
	}
	return size
}

func bytesOf[T Element | Stored](data []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(element)))
}
