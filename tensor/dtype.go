package tensor

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// DType is the type of a buffer's elements. The zero value is no type.
type DType uint8

// The dtypes. Their numbers travel between ranks, and do not change.
const (
	F16 DType = iota + 1
	BF16
	F32
	F64
	I8
	U8
	I32
	I64

	// The dtypes from here on are stored and moved as they are. Arithmetic on them is an error.

	Bool
	I16
	U16
	U32
	U64
	C64 // two float32s
	F8E4M3
	F8E5M2
	F8E4M3FNUZ
	F8E5M2FNUZ
	F8E8M0
	F4E2M1x2 // two 4-bit floats in a byte, which is one element
)

var dtypes = [...]struct {
	name string
	size int
}{
	F16: {"float16", 2}, BF16: {"bfloat16", 2}, F32: {"float32", 4}, F64: {"float64", 8},
	I8: {"int8", 1}, U8: {"uint8", 1}, I32: {"int32", 4}, I64: {"int64", 8},
	Bool: {"bool", 1}, I16: {"int16", 2}, U16: {"uint16", 2}, U32: {"uint32", 4}, U64: {"uint64", 8}, C64: {"complex64", 8},
	F8E4M3: {"float8_e4m3fn", 1}, F8E5M2: {"float8_e5m2", 1}, F8E4M3FNUZ: {"float8_e4m3fnuz", 1},
	F8E5M2FNUZ: {"float8_e5m2fnuz", 1}, F8E8M0: {"float8_e8m0fnu", 1}, F4E2M1x2: {"float4_e2m1fn_x2", 1},
}

// Size returns the bytes in one element, or 0 if d is no type.
func (d DType) Size() int {
	if int(d) >= len(dtypes) {
		return 0
	}
	return dtypes[d].size
}

// alignment returns the number that the address of an element must be a multiple of.
func (d DType) alignment() int {
	if d == C64 {
		return F32.Size() // Go aligns a complex64 as it does its two parts.
	}
	return d.Size()
}

// IsFloat tells whether d is F16, BF16, F32 or F64. The narrower floats have no arithmetic, and do not count.
func (d DType) IsFloat() bool { return F16 <= d && d <= F64 }

// HasArithmetic tells whether elements of d can be summed and otherwise reduced, as those of F16, BF16, F32, F64, I8, U8,
// I32 and I64 can. The other dtypes can be copied, broadcast and gathered, and arithmetic on them is an error.
func (d DType) HasArithmetic() bool { return F16 <= d && d <= I64 }

func (d DType) String() string {
	if d.Size() == 0 {
		return fmt.Sprintf("DType(%d)", uint8(d))
	}
	return dtypes[d].name
}

// Element is a Go type for the elements of a dtype that has arithmetic. For the other dtypes, see [Stored].
//
// A type based on uint16 is a half float. Which one is learned from its Float32 method if it has one, and otherwise
// from its name, such as Half, Float16 or BF16. For any other, use [BufferOfHalves].
type Element interface {
	~uint16 | ~float32 | ~float64 | ~int8 | ~uint8 | ~int32 | ~int64
}

// DTypeOf returns the dtype of T. It panics if T is based on uint16 and does not tell which half float it is.
func DTypeOf[T Element]() DType {
	d := dtypeOf[T]()
	if d == 0 {
		panic(fmt.Sprintf("tensor: cannot tell whether %v is float16 or bfloat16: use BufferOfHalves", reflect.TypeFor[T]()))
	}
	return d
}

func dtypeOf[T Element]() DType {
	switch t := reflect.TypeFor[T](); t.Kind() {
	case reflect.Float32:
		return F32
	case reflect.Float64:
		return F64
	case reflect.Int8:
		return I8
	case reflect.Uint8:
		return U8
	case reflect.Int32:
		return I32
	case reflect.Int64:
		return I64
	default:
		return halfType(t)
	}
}

func halfType(t reflect.Type) DType {
	switch t {
	case reflect.TypeFor[Float16]():
		return F16
	case reflect.TypeFor[BFloat16]():
		return BF16
	}
	probe := reflect.New(t)
	if half, ok := reflect.TypeAssert[interface{ Float32() float32 }](probe); ok {
		for dtype, one := range map[DType]uint16{F16: ToFloat16(1).Bits(), BF16: uint16(ToBFloat16(1))} {
			if probe.Elem().SetUint(uint64(one)); half.Float32() == 1 {
				return dtype
			}
		}
		return 0
	}
	name := strings.ToLower(t.Name())
	mentions := func(word string) bool { return strings.Contains(name, word) }
	switch {
	case slices.ContainsFunc([]string{"bfloat", "bf16", "bhalf", "brain"}, mentions):
		return BF16
	case slices.ContainsFunc([]string{"float16", "f16", "fp16", "half"}, mentions):
		return F16
	}
	return 0
}
