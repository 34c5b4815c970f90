package linalg_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func bytesOf(t *testing.T, x *tensor.Tensor) []byte {
	return mockdevice.Download(t, x).Buffer().Bytes()
}

func TestFillOnADeviceGivesTheHostsBitsAndKeepsToItsView(t *testing.T) {
	ctx, e := start(t)
	d := mockdevice.Open(t)
	for dtype, value := range map[tensor.DType]float64{tensor.F32: 0.1, tensor.BF16: -3, tensor.C64: 2, tensor.Bool: 1, tensor.F8E4M3: 0} {
		// The device makes most of the longest by copying what it has.
		for _, n := range []int{0, 3, 300_001} {
			want := tensortest.Noise(1, dtype, n+2)
			got := d.Upload(want)
			linalg.Fill(ctx, e, want.Slice(1, n+1), value)
			linalg.Fill(ctx, e, got.Slice(1, n+1), value)
			require.NoError(t, e.WaitAll(ctx))
			require.Equal(t, want.Buffer().Bytes(), bytesOf(t, got), "%d of %v", n, dtype)
		}
	}
}

func TestCopyGoesBetweenAnyPlacesAndMayOverlap(t *testing.T) {
	ctx, e := start(t)
	d, other := mockdevice.Open(t), mockdevice.Open(t)
	src := tensor.Wrap([]int32{1, 2, 3, 4})
	for _, dst := range []*tensor.Tensor{d.Empty(tensor.I32, 4), d.Empty(tensor.I32, 4), other.Empty(tensor.I32, 4)} {
		linalg.Copy(ctx, e, dst, src)
		src = dst
	}
	linalg.Copy(ctx, e, src.Slice(1, 4), src.Slice(0, 3))
	got := tensor.New[int32](4)
	linalg.Copy(ctx, e, got, src)
	require.NoError(t, e.Wait(ctx, got))
	require.Equal(t, []int32{1, 1, 2, 3}, tensor.Data[int32](got))
}

func TestADeviceThatFailsFailsTheDestinationUntilTheNextOp(t *testing.T) {
	ctx, e := start(t)
	ones := tensor.New[float32](1024)
	linalg.Fill(ctx, e, ones, 1)
	for name, write := range map[string]func(dst *tensor.Tensor){
		"fill": func(dst *tensor.Tensor) { linalg.Fill(ctx, e, dst, 1) },
		"copy": func(dst *tensor.Tensor) { linalg.Copy(ctx, e, dst, ones) },
	} {
		d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 4096})
		hog, dst := d.Upload(tensor.New[float32](1024)), d.Empty(tensor.F32, 1024)
		write(dst)
		require.ErrorIs(t, e.Wait(ctx, dst), device.ErrOutOfMemory, name)
		e.Free(ctx, hog, nil)
		require.NoError(t, e.WaitAll(ctx))

		d.Mock.FailNext(io.EOF)
		write(dst)
		require.ErrorIs(t, e.Wait(ctx, dst), io.EOF, name)
		write(dst)
		require.NoError(t, e.Wait(ctx, dst), name)
		require.Equal(t, ones.Buffer().Bytes(), bytesOf(t, dst), name)
	}
}

func TestArithmeticOnADeviceTensorIsAWrongPushThatNamesIt(t *testing.T) {
	ctx, e := start(t)
	d := mockdevice.Open(t)
	matrix, row := []int{2, 2}, []int{2}
	for name, c := range map[string]struct {
		shapes [][]int
		push   func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor)
	}{
		"axpy":     {[][]int{row, row}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) { linalg.Axpy(ctx, p, x[0], 2, x[1]) }},
		"scale":    {[][]int{row}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) { linalg.Scale(ctx, p, x[0], 2) }},
		"add row":  {[][]int{matrix, row}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) { linalg.AddRow(ctx, p, x[0], x[1]) }},
		"sum rows": {[][]int{row, matrix}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) { linalg.SumRows(ctx, p, x[0], x[1]) }},
		"matmul": {[][]int{matrix, matrix, matrix}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) {
			linalg.MatMul(ctx, p, x[0], x[1], x[2])
		}},
		"gemm": {[][]int{matrix, matrix, matrix}, func(ctx context.Context, p ops.Pusher, x []*tensor.Tensor) {
			linalg.Gemm(ctx, p, x[0], blas.Trans, blas.NoTrans, 1, x[1], x[2], 1)
		}},
	} {
		for onDevice, shape := range c.shapes {
			var args []*tensor.Tensor
			for _, shape := range c.shapes {
				args = append(args, tensor.New[float32](shape...))
			}
			args[onDevice] = d.Empty(tensor.F32, shape...)
			c.push(ctx, e, args)
			require.ErrorContains(t, e.Wait(ctx, args[0]), args[onDevice].String()+" is not in host memory", name)
		}
	}
	require.Zero(t, d.Mock.Counts().Allocs)
}

func TestAGonumViewOfADeviceTensorPanics(t *testing.T) {
	d := mockdevice.Open(t)
	const why = "[2 3] on mock:0 is not in host memory, which is all that this takes: copy it with device.Copy"
	require.PanicsWithValue(t, "linalg: the tensor float64"+why, func() { linalg.Dense(d.Empty(tensor.F64, 2, 3)) })
	require.PanicsWithValue(t, "linalg: the tensor float32"+why, func() { linalg.General32(d.Empty(tensor.F32, 2, 3)) })
}
