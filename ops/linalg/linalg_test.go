package linalg_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/mat"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T) (context.Context, *engine.Engine) {
	e, err := engine.New(engine.Config{Checked: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	return t.Context(), e
}

func testArithmetic[T float32 | float64](t *testing.T) {
	ctx, e := start(t)
	want := func(x *tensor.Tensor, values ...T) {
		t.Helper()
		require.NoError(t, e.Wait(ctx, x))
		require.Equal(t, values, tensor.Data[T](x))
	}
	a, b := tensor.Wrap([]T{1, 2, 3, 4, 5, 6}, 2, 3), tensor.Wrap([]T{1, 0, 0, 1, 2, -1}, 3, 2)
	c, row := tensor.New[T](2, 2), tensor.New[T](2)
	linalg.Fill(ctx, e, c, math.NaN())
	linalg.MatMul(ctx, e, c, a, b)
	want(c, 7, -1, 16, -1)
	linalg.Gemm(ctx, e, c, blas.Trans, blas.Trans, 2, b, a, 1)
	want(c, 21, 31, 14, -3)
	linalg.SumRows(ctx, e, row, c)
	want(row, 35, 28)
	linalg.AddRow(ctx, e, c, row)
	want(c, 56, 59, 49, 25)
	linalg.Axpy(ctx, e, c.Slice(0, 1), -1, c.Slice(1, 2))
	linalg.Scale(ctx, e, c, 2)
	want(c, 14, 68, 98, 50)
	linalg.Copy(ctx, e, row, c.Slice(1, 2).Reshape(2))
	want(row, 98, 50)

	linalg.MatMul(ctx, e, c, tensor.New[T](2, 0), tensor.New[T](0, 2))
	want(c, 0, 0, 0, 0)
	linalg.MatMul(ctx, e, tensor.New[T](2, 0), a, tensor.New[T](3, 0))
	linalg.AddRow(ctx, e, tensor.New[T](0, 2), row)
	linalg.AddRow(ctx, e, tensor.New[T](2, 0), tensor.New[T](0))
	linalg.SumRows(ctx, e, row, tensor.New[T](0, 2))
	want(row, 0, 0)
	require.NoError(t, e.WaitAll(ctx))
}

func TestArithmetic(t *testing.T) {
	t.Run("float32", testArithmetic[float32])
	t.Run("float64", testArithmetic[float64])
}

func TestFillEveryDType(t *testing.T) {
	ctx, e := start(t)
	for _, want := range []*tensor.Tensor{
		tensor.Wrap(slices.Repeat([]tensor.Float16{tensor.ToFloat16(-3)}, 5)), tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(-3)}),
		tensor.Wrap([]int8{-3, -3, -3}), tensor.Wrap([]int32{-3, -3}), tensor.Wrap([]int64{-3}),
	} {
		got := tensor.Zeros(want.DType(), want.Len())
		linalg.Fill(ctx, e, got, -3)
		require.NoError(t, e.Wait(ctx, got))
		require.Equal(t, want.Buffer(), got.Buffer())
	}
}

func TestWrongArgumentsFailTheDestination(t *testing.T) {
	ctx, e := start(t)
	f32 := tensor.New[float32]
	for want, push := range map[string]func(dst *tensor.Tensor){
		"[2 2] = [2 3] times [2 2]":    func(dst *tensor.Tensor) { linalg.MatMul(ctx, e, dst, f32(2, 3), f32(2, 2)) },
		"want two matrices":            func(dst *tensor.Tensor) { linalg.MatMul(ctx, e, dst, f32(2), f32(2, 2)) },
		"overlaps":                     func(dst *tensor.Tensor) { linalg.MatMul(ctx, e, dst, dst, f32(2, 2)) },
		"unknown transpose":            func(dst *tensor.Tensor) { linalg.Gemm(ctx, e, dst, 0, blas.Trans, 1, f32(2, 2), f32(2, 2), 0) },
		"all float32 or all float64":   func(dst *tensor.Tensor) { linalg.Axpy(ctx, e, dst, 1, tensor.New[float64](2, 2)) },
		"nil tensor":                   func(dst *tensor.Tensor) { linalg.Copy(ctx, e, dst, nil) },
		"and the operand float32[4]":   func(dst *tensor.Tensor) { linalg.Copy(ctx, e, dst, f32(4)) },
		"is not a row of float32[2 2]": func(dst *tensor.Tensor) { linalg.AddRow(ctx, e, dst, f32(3)) },
	} {
		dst := f32(2, 2)
		push(dst)
		require.ErrorContains(t, e.Wait(ctx, dst), want)
		require.ErrorContains(t, e.Wait(ctx, dst), "linalg_test.go", "checked mode names the caller")
	}
	for _, value := range []float64{-1, 256, 0.5, math.NaN()} {
		dst := tensor.New[uint8](1)
		linalg.Fill(ctx, e, dst, value)
		require.ErrorContains(t, e.Wait(ctx, dst), "uint8 cannot hold")
	}
}

func TestViewsShareMemory(t *testing.T) {
	m := mat.NewDense(2, 3, nil)
	linalg.Dense(linalg.FromDense(m)).Set(1, 2, 7)
	require.EqualValues(t, 7, m.At(1, 2))
	require.Panics(t, func() { linalg.FromDense(m.Slice(0, 2, 0, 2).(*mat.Dense)) })

	x := tensor.New[float32](2, 3)
	tensor.Data[float32](linalg.FromGeneral32(linalg.General32(x)))[5] = 7
	require.EqualValues(t, 7, tensor.Data[float32](x)[5])
}

func ExampleMatMul() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	a, c := tensor.Wrap([]float64{1, 2, 3, 4}, 2, 2), tensor.New[float64](2, 2)
	linalg.MatMul(ctx, e, c, a, a)
	linalg.Scale(ctx, e, c, 10)
	fmt.Println(e.Close(ctx), tensor.Data[float64](c))
	// Output: <nil> [70 100 150 220]
}
