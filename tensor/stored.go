package tensor

import (
	"fmt"
	"reflect"
)

// Stored is a Go type for the elements of a dtype that has no arithmetic. Bool, I16, U16, U32, U64 and C64 have the Go
// type of their name. The 8-bit floats and F4E2M1x2 are bit patterns, in a type based on uint8.
//
// Nothing checks that the bytes of a Bool are 0 or 1, as Go requires of a bool. Read those that may not be with
// [Buffer.Bytes].
type Stored interface {
	~bool | ~int16 | ~uint16 | ~uint32 | ~uint64 | ~complex64 | ~uint8
}

// BufferOfStored wraps data without a copy, as a dtype that has no arithmetic. It panics if T is not of that dtype.
func BufferOfStored[T Stored](dtype DType, data []T) Buffer {
	checkStored(dtype, reflect.TypeFor[T]())
	return onHost(bytesOf(data), dtype)
}

// StoredElements is [Elements] for a dtype that has no arithmetic. It panics if T is not of b's dtype.
func StoredElements[T Stored](b Buffer) []T {
	checkStored(b.DType(), reflect.TypeFor[T]())
	return elementsOf[T](b)
}

var storedKinds = [len(dtypes)]reflect.Kind{
	Bool: reflect.Bool, I16: reflect.Int16, U16: reflect.Uint16, U32: reflect.Uint32, U64: reflect.Uint64, C64: reflect.Complex64,
	F8E4M3: reflect.Uint8, F8E5M2: reflect.Uint8, F8E4M3FNUZ: reflect.Uint8, F8E5M2FNUZ: reflect.Uint8, F8E8M0: reflect.Uint8,
	F4E2M1x2: reflect.Uint8,
}

func checkStored(dtype DType, t reflect.Type) {
	elementSize(dtype)
	if dtype.HasArithmetic() {
		panic(fmt.Sprintf("tensor: %v has arithmetic: use BufferOf and Elements", dtype))
	}
	// Only this package's own half floats are told from integers. A guess from the name would refuse a type such as UTF16.
	isHalf := t == reflect.TypeFor[Float16]() || t == reflect.TypeFor[BFloat16]()
	if t.Kind() != storedKinds[dtype] || isHalf {
		panic(fmt.Sprintf("tensor: %v data used as %v", dtype, t))
	}
}
