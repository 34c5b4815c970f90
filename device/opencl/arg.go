package opencl

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Arg is an argument of a kernel. Make one with [Tensor], [TensorAndOffset], [Scalar] or [LocalMemory].
type Arg struct {
	kind   argKind
	tensor *tensor.Tensor
	value  value // of a scalar, or of local memory
}

type argKind uint8

const (
	plainArg argKind = iota + 1
	tensorArg
	tensorAndOffsetArg
)

// Tensor is for a parameter such as `global float *x`, which then points to the first element of t.
//
// OpenCL can point only to certain places inside a buffer, often every 128th byte. The launch fails for a view that begins
// elsewhere. Pass such a one with [TensorAndOffset].
func Tensor(t *tensor.Tensor) Arg { return Arg{kind: tensorArg, tensor: t} }

// TensorAndOffset is for two parameters such as `global float *x, ulong first`, where the first element of t is x[first].
// It takes a view that begins anywhere.
func TensorAndOffset(t *tensor.Tensor) Arg { return Arg{kind: tensorAndOffsetArg, tensor: t} }

// Number is the types of a [Scalar]. Go's int is none, since it has another size than OpenCL's.
type Number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// Scalar is for a parameter of the same type: int32 for `int`, uint64 for `ulong`, float32 for `float`, and so on.
func Scalar[T Number](number T) Arg {
	v := value{space: privateSpace, size: int(unsafe.Sizeof(number)), dtype: dtypeOf(number)}
	*(*T)(unsafe.Pointer(&v.bits)) = number
	return Arg{kind: plainArg, value: v}
}

func dtypeOf[T Number](number T) tensor.DType {
	switch any(number).(type) {
	case int8:
		return tensor.I8
	case int16:
		return tensor.I16
	case int32:
		return tensor.I32
	case int64:
		return tensor.I64
	case uint8:
		return tensor.U8
	case uint16:
		return tensor.U16
	case uint32:
		return tensor.U32
	case uint64:
		return tensor.U64
	case float32:
		return tensor.F32
	}
	return tensor.F64
}

// LocalMemory is for a parameter such as `local float *scratch`. Each work-group gets so many bytes for it.
func LocalMemory(bytes int) Arg {
	return Arg{kind: plainArg, value: value{space: localSpace, size: bytes}}
}

// value is what one parameter is set to.
type value struct {
	space       addressSpace
	dtype       tensor.DType // of a scalar, or of a tensor's elements
	size        int
	bits        uint64 // its first size bytes in memory are the value
	isSubBuffer bool   // it is one that was made for this launch
}

func bufferValue(buffer uintptr, dtype tensor.DType) value {
	return value{space: globalSpace, dtype: dtype, size: int(unsafe.Sizeof(buffer)), bits: uint64(buffer)}
}

// resolve appends the values of the arguments, and checks them against the parameters. It returns them also when it fails,
// for their sub-buffers to be released.
func (k *Kernel) resolve(values []value, args []Arg) ([]value, error) {
	for i, arg := range args {
		var err error
		if values, err = k.appendValues(values, arg); err != nil {
			return values, fmt.Errorf("argument %d: %w", i, err)
		}
	}
	if len(values) != len(k.parameters) {
		return values, fmt.Errorf("it has %d parameters, and the arguments are for %d", len(k.parameters), len(values))
	}
	return values, k.check(values)
}

func (k *Kernel) check(values []value) error {
	var localBytes uint64
	for i, v := range values {
		if p := &k.parameters[i]; !p.takes(v) {
			return fmt.Errorf("%s cannot take %s", p, v)
		}
		if v.space != localSpace {
			continue
		}
		// OpenCL should refuse this, but pocl ends the process.
		localBytes += uint64(v.size)
		if limit := k.program.accelerator.localBytes; localBytes > limit {
			return fmt.Errorf("the arguments take %d bytes of local memory, and the device has %d", localBytes, limit)
		}
	}
	return nil
}

func (k *Kernel) appendValues(values []value, arg Arg) ([]value, error) {
	switch {
	case arg.kind == 0:
		return values, errors.New("it is the zero Arg")
	case arg.kind == plainArg:
		return append(values, arg.value), nil
	case arg.tensor == nil:
		return values, errors.New("nil tensor")
	}
	t := arg.tensor
	at, err := k.program.device.Locate(t.Buffer())
	if err != nil {
		return values, err
	}
	if t.Len() == 0 {
		at = device.Address{} // The kernel gets a null pointer, since OpenCL has no empty buffers.
	}
	whole := bufferValue(uintptr(at.Handle), t.DType())
	if arg.kind == tensorAndOffsetArg {
		elementSize := t.DType().Size()
		if at.Offset%elementSize != 0 {
			return values, fmt.Errorf("%v begins at byte %d of its buffer, which is inside an element", t, at.Offset)
		}
		return append(values, whole, Scalar(uint64(at.Offset/elementSize)).value), nil
	}
	if at.Offset == 0 {
		return append(values, whole), nil
	}
	part, err := k.program.accelerator.subBuffer(at, t)
	if err != nil {
		return values, err
	}
	return append(values, part), nil
}

// subBuffer returns a buffer that is just t, which is at an offset in another.
func (a *accelerator) subBuffer(at device.Address, t *tensor.Tensor) (value, error) {
	if at.Offset%a.subBufferAlignment != 0 {
		return value{}, fmt.Errorf("%v begins at byte %d of its buffer, and this device can point only to multiples of %d: "+
			"pass it with opencl.TensorAndOffset",
			t, at.Offset, a.subBufferAlignment)
	}
	region := &struct{ origin, size uintptr }{uintptr(at.Offset), uintptr(staging.Size(t.Buffer()))}
	buffer, err := a.cl.createSubBuffer.create(uintptr(at.Handle), 0, clBufferCreateTypeRegion, uintptr(unsafe.Pointer(region)))
	if err != nil {
		return value{}, a.failure(err)
	}
	v := bufferValue(buffer, t.DType())
	v.isSubBuffer = true
	return v, nil
}

func (l *library) releaseSubBuffers(values []value) {
	for _, v := range values {
		if v.isSubBuffer {
			l.releaseBuffer.drop(uintptr(v.bits))
		}
	}
}

func (v value) String() string {
	switch v.space {
	case globalSpace:
		return fmt.Sprintf("a tensor of %v", v.dtype)
	case localSpace:
		return fmt.Sprintf("%d bytes of local memory", v.size)
	}
	return fmt.Sprintf("a scalar of %v", v.dtype)
}
