package tensor_test

import (
	"fmt"
	"math"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func checkDType[T tensor.Element](t *testing.T, want tensor.DType, name string) {
	t.Helper()
	x := tensor.New[T](2, 3)
	require.Equal(t, want, x.DType())
	require.Equal(t, name+"[2 3]", x.String())
	require.Len(t, x.Buffer().Bytes(), 6*int(unsafe.Sizeof(T(0))))

	data := []T{1, 2, 3}
	tensor.Data[T](tensor.Wrap(data))[1] = 9
	require.Equal(t, []T{1, 9, 3}, data)
}

type (
	meters  float32
	half    uint16
	myBF16  uint16
	opaque  uint16
	widened uint16
)

func (w widened) Float32() float32 { return math.Float32frombits(uint32(w) << 16) }

func TestDTypes(t *testing.T) {
	checkDType[tensor.Float16](t, tensor.F16, "float16")
	checkDType[tensor.BFloat16](t, tensor.BF16, "bfloat16")
	checkDType[float32](t, tensor.F32, "float32")
	checkDType[float64](t, tensor.F64, "float64")
	checkDType[int8](t, tensor.I8, "int8")
	checkDType[uint8](t, tensor.U8, "uint8")
	checkDType[int32](t, tensor.I32, "int32")
	checkDType[int64](t, tensor.I64, "int64")

	checkDType[meters](t, tensor.F32, "float32")
	checkDType[half](t, tensor.F16, "float16")
	checkDType[myBF16](t, tensor.BF16, "bfloat16")
	checkDType[widened](t, tensor.BF16, "bfloat16")
}

func TestForeignMemory(t *testing.T) {
	halves := []opaque{0x3f80}
	b := tensor.BufferOfHalves(tensor.BF16, halves)
	require.EqualValues(t, 1, tensor.Elements[tensor.BFloat16](b)[0].Float32())
	require.Same(t, &halves[0], &tensor.Elements[opaque](b)[0])

	raw := tensor.NewBuffer(tensor.U8, 16).Bytes()
	v := vars.New("mine")
	x := tensor.On(v, tensor.BufferOfBytes(tensor.I32, raw), 2, 2)
	tensor.Data[int32](x)[3] = -1
	require.Equal(t, []byte{255, 255, 255, 255}, raw[12:])
	require.Same(t, v, vars.Of(x))
}

func TestViews(t *testing.T) {
	x := tensor.Wrap([]int32{0, 1, 2, 3, 4, 5}, 3, 2)
	rows := x.Slice(1, 3)
	require.Equal(t, []int{2, 2}, rows.Shape())
	require.Equal(t, []int32{2, 3, 4, 5}, tensor.Data[int32](rows))
	require.Empty(t, tensor.Data[int32](x.Slice(3, 3)))
	require.Equal(t, []int{}, rows.Reshape(4).Slice(0, 1).Reshape().Shape())

	require.Equal(t, vars.Overwrite(x), vars.Overwrite(x.Slice(0, 3).Reshape(6)))
	require.Equal(t, vars.Write(x), vars.Overwrite(rows))
	require.Equal(t, vars.Write(x), vars.Overwrite(rows.Slice(0, 2).Reshape(4)))

	x.Shape()[0] = 9
	require.Equal(t, []int{3, 2}, x.Shape())
}

func TestMisusePanics(t *testing.T) {
	x := tensor.New[float32](2, 3)
	for want, misuse := range map[string]func(){
		"float32 data used as float64":  func() { tensor.Data[float64](x) },
		"bfloat16 data used as":         func() { tensor.Data[tensor.Float16](tensor.New[tensor.BFloat16](1)) },
		"use BufferOfHalves":            func() { tensor.Wrap([]uint16{1}) },
		"[2 2] has 4 elements":          func() { tensor.Wrap([]int8{1}, 2, 2) },
		"[-1 -6] is negative":           func() { x.Reshape(-1, -6) },
		"too large":                     func() { tensor.New[int8](math.MaxInt, 2) },
		"rows [1:3] of float32[2 3]":    func() { x.Slice(1, 3) },
		"slice [0:7] of 6":              func() { x.Buffer().Slice(0, 7) },
		"nil variable":                  func() { tensor.On(nil, x.Buffer()) },
		"unknown DType(0)":              func() { tensor.On(x, tensor.Buffer{}) },
		"not aligned":                   func() { tensor.BufferOfBytes(tensor.F32, x.Buffer().Bytes()[1:5]) },
		"not a whole number of float32": func() { tensor.BufferOfBytes(tensor.F32, x.Buffer().Bytes()[:5]) },
	} {
		func() {
			defer func() { require.Contains(t, recover(), want) }()
			misuse()
		}()
	}
}

func TestBFloat16RoundsToNearestEven(t *testing.T) {
	for in, want := range map[uint32]tensor.BFloat16{
		0x3f808000: 0x3f80, 0x3f808001: 0x3f81, 0x3f818000: 0x3f82, 0xbf817fff: 0xbf81,
		0x7f7fffff: 0x7f80, 0x7f800001: 0x7fc0, 0xffffffff: 0xffff,
	} {
		require.Equal(t, want, tensor.ToBFloat16(math.Float32frombits(in)), "%#x", in)
	}
}

func Example() {
	x := tensor.Wrap([]float32{1, 2, 3, 4, 5, 6}, 3, 2)
	last := x.Slice(2, 3)
	fmt.Println(last, tensor.Data[float32](last))
	// Output: float32[1 2] [5 6]
}
