package tensor_test

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func checkStored[T tensor.Stored](t *testing.T, dtype tensor.DType, name string, data ...T) {
	t.Helper()
	require.Equal(t, name, dtype.String())
	require.False(t, dtype.HasArithmetic())
	require.False(t, dtype.IsFloat())

	b := tensor.BufferOfStored(dtype, data)
	require.Equal(t, dtype, b.DType())
	require.Equal(t, len(data), b.Len())
	require.Equal(t, data, tensor.StoredElements[T](b))
	require.Same(t, &data[1], &tensor.StoredElements[T](b.Slice(1, 2))[0])
	require.Equal(t, make([]T, 3), tensor.StoredElements[T](tensor.NewBuffer(dtype, 3)))
	require.Empty(t, tensor.StoredElements[T](tensor.BufferOfStored[T](dtype, nil)))
}

func TestStoredDTypes(t *testing.T) {
	type utf16 uint16 // Its name has "f16" in it, and it is no half float.
	checkStored(t, tensor.Bool, "bool", true, false)
	checkStored[int16](t, tensor.I16, "int16", -1, 2)
	checkStored[uint16](t, tensor.U16, "uint16", 1<<16-1, 2)
	checkStored[utf16](t, tensor.U16, "uint16", 'a', 'b')
	checkStored[uint32](t, tensor.U32, "uint32", 1<<32-1, 2)
	checkStored[uint64](t, tensor.U64, "uint64", 1<<64-1, 2)
	checkStored[complex64](t, tensor.C64, "complex64", 1+2i, -3i)
	checkStored[uint8](t, tensor.F8E4M3, "float8_e4m3fn", 0x38, 0x7f)
	checkStored[uint8](t, tensor.F8E5M2, "float8_e5m2", 0x3c, 0x7f)
	checkStored[uint8](t, tensor.F8E4M3FNUZ, "float8_e4m3fnuz", 0x40, 0x80)
	checkStored[uint8](t, tensor.F8E5M2FNUZ, "float8_e5m2fnuz", 0x40, 0x80)
	checkStored[uint8](t, tensor.F8E8M0, "float8_e8m0fnu", 0x7f, 0xff)
	checkStored[uint8](t, tensor.F4E2M1x2, "float4_e2m1fn_x2", 0x21, 0xf7)
}

func TestOnlyEightDTypesHaveArithmetic(t *testing.T) {
	var have []tensor.DType
	for number := range 256 {
		if dtype := tensor.DType(number); dtype.HasArithmetic() {
			have = append(have, dtype)
		}
	}
	require.Equal(t, []tensor.DType{tensor.F16, tensor.BF16, tensor.F32, tensor.F64, tensor.I8, tensor.U8, tensor.I32, tensor.I64}, have)
}

func TestComplexNumbersAreAlignedAsTheirParts(t *testing.T) {
	parts := tensor.Elements[float32](tensor.NewBuffer(tensor.F32, 3))
	parts[1], parts[2] = 1, 2
	b := tensor.BufferOfStored(tensor.C64, unsafe.Slice((*complex64)(unsafe.Pointer(&parts[1])), 1))
	require.Equal(t, []complex64{1 + 2i}, tensor.StoredElements[complex64](tensor.BufferOfBytes(tensor.C64, b.Bytes())))
	require.Panics(t, func() { tensor.BufferOfBytes(tensor.U64, b.Bytes()) })
	require.Panics(t, func() { tensor.BufferOfBytes(tensor.C64, tensor.BufferOf(parts).Bytes()[2:10]) })
}

func TestMisuseOfStoredDTypesPanics(t *testing.T) {
	of := func(dtype tensor.DType) tensor.Buffer { return tensor.NewBuffer(dtype, 1) }
	for want, misuse := range map[string]func(){
		"int16 data used as uint16: use StoredElements":      func() { tensor.Elements[uint16](of(tensor.I16)) },
		"uint16 data used as uint16: use StoredElements":     func() { tensor.Elements[uint16](of(tensor.U16)) },
		"float8_e5m2 data used as uint8: use StoredElements": func() { tensor.Elements[uint8](of(tensor.F8E5M2)) },
		"uint16 is not a half float":                         func() { tensor.BufferOfHalves(tensor.U16, []uint16{1}) },
		"uint16 data used as tensor.BFloat16":                func() { tensor.StoredElements[tensor.BFloat16](of(tensor.U16)) },
		"complex64 data used as uint64":                      func() { tensor.StoredElements[uint64](of(tensor.C64)) },
		"bool data used as uint8":                            func() { tensor.BufferOfStored(tensor.Bool, []uint8{2}) },
		"uint8 has arithmetic: use BufferOf and Elements":    func() { tensor.BufferOfStored(tensor.U8, []uint8{1}) },
		"float16 has arithmetic: use BufferOf and Elements":  func() { tensor.StoredElements[uint16](of(tensor.F16)) },
		"unknown DType(0)":                                   func() { tensor.StoredElements[bool](tensor.Buffer{}) },
		"unknown DType(200)":                                 func() { tensor.BufferOfStored(200, []bool{true}) },
	} {
		require.PanicsWithValue(t, "tensor: "+want, misuse)
	}
}

func ExampleBufferOfStored() {
	mask := tensor.On(vars.New("mask"), tensor.BufferOfStored(tensor.Bool, []bool{true, false, true, true}), 2, 2)
	firstRow := tensor.StoredElements[bool](mask.Slice(0, 1).Buffer())

	fmt.Println(mask, firstRow)
	// Output: bool[2 2] [true false]
}
