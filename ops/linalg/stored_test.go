package linalg_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func TestStoredDTypesAreCopiedAndHaveNoArithmetic(t *testing.T) {
	ctx, e := start(t)
	for _, dtype := range tensortest.StoredDTypes() {
		for _, n := range []int{0, 3} {
			src, dst, row := tensortest.Noise(1, dtype, n, n), tensor.Zeros(dtype, n, n), tensor.Zeros(dtype, n)
			for _, push := range []func(){
				func() { linalg.Axpy(ctx, e, dst, 1, src) },
				func() { linalg.Scale(ctx, e, dst, 1) },
				func() { linalg.MatMul(ctx, e, dst, src, src) },
				func() { linalg.Gemm(ctx, e, dst, blas.Trans, blas.NoTrans, 1, src, src, 1) },
				func() { linalg.AddRow(ctx, e, dst, row) },
				func() { linalg.SumRows(ctx, e, row, src) },
			} {
				push()
				require.ErrorContains(t, e.WaitAll(ctx), "want all float32 or all float64, have ["+src.String())
				linalg.Copy(ctx, e, dst, src)
				require.NoError(t, e.Wait(ctx, dst))
				require.Equal(t, src.Buffer(), dst.Buffer())
			}
		}
	}
}

func checkFill[T tensor.Stored](t *testing.T, dtype tensor.DType, accepted map[float64]T, refused ...float64) {
	ctx, e := start(t)
	for value, want := range accepted {
		dst := tensortest.Noise(1, dtype, 3)
		linalg.Fill(ctx, e, dst, value)
		require.NoError(t, e.Wait(ctx, dst))
		require.Equal(t, []T{want, want, want}, tensor.StoredElements[T](dst.Buffer()), dtype)
	}
	for _, value := range refused {
		for _, n := range []int{0, 3} {
			dst := tensor.Zeros(dtype, n)
			linalg.Fill(ctx, e, dst, value)
			require.ErrorContains(t, e.Wait(ctx, dst), dtype.String(), value)
		}
	}
}

func TestFillStoredDTypes(t *testing.T) {
	checkFill(t, tensor.Bool, map[float64]bool{0: false, 1: true}, -1, 2, 0.5, math.NaN())
	checkFill(t, tensor.I16, map[float64]int16{-1 << 15: -1 << 15, 1<<15 - 1: 1<<15 - 1}, -1<<15-1, 1<<15, 0.5)
	checkFill(t, tensor.U16, map[float64]uint16{0: 0, 1<<16 - 1: 1<<16 - 1}, -1, 1<<16)
	checkFill(t, tensor.U32, map[float64]uint32{0: 0, 1<<32 - 1: 1<<32 - 1}, -1, 1<<32)
	checkFill(t, tensor.U64, map[float64]uint64{0: 0, 1<<64 - 2048: 1<<64 - 2048}, -1, 1<<64, math.Inf(1))
	checkFill(t, tensor.C64, map[float64]complex64{0: 0, -1.5: -1.5})
	for _, dtype := range []tensor.DType{tensor.F8E4M3, tensor.F8E5M2, tensor.F8E4M3FNUZ, tensor.F8E5M2FNUZ, tensor.F4E2M1x2} {
		checkFill(t, dtype, map[float64]uint8{0: 0}, 1, math.NaN())
	}
	checkFill[uint8](t, tensor.F8E8M0, nil, 0, 1)
}
