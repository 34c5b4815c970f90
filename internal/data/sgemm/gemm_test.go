package sgemm

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/gonum"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func filled(rows, columns int, value float32) blas32.General {
	return blas32.General{Rows: rows, Cols: columns, Stride: max(columns, 1), Data: slices.Repeat([]float32{value}, rows*columns)}
}

// tolerance allows for two sums of k terms of size at most 1, taken in different orders.
func (s shape) tolerance() float64 { return 2e-7 * float64(s.k+2) }

func TestGemmAgreesWithGonum(t *testing.T) {
	t.Logf("Gemm uses %s", Name())
	r := rand.New(rand.NewPCG(5, 5))
	for _, s := range mnistShapes[2:] {
		a, b, c := s.operands(r, 0)
		want := clone(c)
		blas32.Gemm(s.tA, s.tB, 2, a, b, 0.5, want)
		Gemm(t.Context(), s.tA, s.tB, 2, a, b, 0.5, c)
		requireClose(t, want.Data, c.Data, s.tolerance(), s)
	}
}

func TestEveryKernelAgreesWithGonum(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		r := rand.New(rand.NewPCG(6, 6))
		for _, s := range testShapes() {
			alpha, beta := factors(r)
			a, b, c := s.operands(r, gap(r))
			want := clone(c)
			blas32.Gemm(s.tA, s.tB, alpha, a, b, beta, want)
			k.gemm(t.Context(), s.tA, s.tB, alpha, a, b, beta, c)
			requireClose(t, want.Data, c.Data, s.tolerance(), s)
		}
	})
}

func TestZeroBetaOverwritesNaN(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		r := rand.New(rand.NewPCG(7, 7))
		for _, s := range testShapes() {
			a, b, want := s.operands(r, 0)
			k.gemm(t.Context(), s.tA, s.tB, 1, a, b, 0, want)
			c := filled(s.m, s.n, nan)
			k.gemm(t.Context(), s.tA, s.tB, 1, a, b, float32(math.Copysign(0, r.NormFloat64())), c)
			requireClose(t, want.Data, c.Data, 0, s)
		}
	})
}

func TestSpecialValues(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		// The first of these is computed in tiles, and the second as inner products.
		for _, s := range []shape{{plain, trans, 7, 20, 5}, {plain, trans, 2, 2, 40}} {
			result := func(depth int, alpha, a, b, beta, c float32) float32 {
				dst := filled(s.m, s.n, c)
				k.gemm(t.Context(), s.tA, s.tB, alpha, filled(s.m, depth, a), filled(s.n, depth, b), beta, dst)
				return dst.Data[len(dst.Data)-1]
			}
			require.EqualValues(t, 6, result(s.k, 0, nan, inf, 2, 3), "alpha 0 reads neither operand")
			require.EqualValues(t, 3, result(s.k, 0, nan, inf, 1, 3))
			require.Zero(t, result(s.k, 0, nan, inf, 0, nan))
			require.EqualValues(t, 6, result(0, inf, 1, 1, 2, 3), "an empty sum is not scaled")
			require.Equal(t, inf, result(s.k, 1, 1, inf, 0, 0))
			require.True(t, math.IsNaN(float64(result(s.k, 1, 0, inf, 0, 0))), "a zero does not hide an infinity")
			require.Zero(t, math.Float32bits(result(s.k, -1, 0, 1, 0, 1)), "a sum of zeros is +0, as gonum's is")
		}
		k.gemm(t.Context(), plain, plain, 1, filled(0, 3, 1), filled(3, 2, 1), 0, filled(0, 2, 1))
		k.gemm(t.Context(), plain, plain, 1, filled(2, 3, 1), filled(3, 0, 1), 0, filled(2, 0, 1))
	})
}

func TestArgumentsThatDoNotFitPanic(t *testing.T) {
	square := func() blas32.General { return filled(2, 2, 1) }
	short, narrow := square(), square()
	short.Data = short.Data[:3]
	narrow.Stride = 1
	for _, bad := range []blas32.General{short, narrow, filled(1, 1, 1)} {
		require.Panics(t, func() { Gemm(t.Context(), plain, plain, 1, square(), square(), 0, bad) })
	}
	require.Panics(t, func() { Gemm(t.Context(), plain, plain, 1, short, square(), 0, square()) })
	require.Panics(t, func() { Gemm(t.Context(), plain, trans, 1, square(), short, 0, square()) })
	require.Panics(t, func() { Gemm(t.Context(), 0, plain, 1, square(), square(), 0, square()) })
}

func TestNothingIsAllocated(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		ctx := t.Context()
		for _, s := range []shape{{trans, trans, 100, 20, 100}, {plain, plain, 4, 4, 4}, {plain, trans, 1, 9, 64}} {
			a, b, c := s.operands(rand.New(rand.NewPCG(8, 8)), 0)
			// The average is rounded down, which forgives the buffers that a pool drops under the race detector.
			require.Zero(t, testing.AllocsPerRun(100, func() { k.gemm(ctx, s.tA, s.tB, 1, a, b, 0, c) }), s)
		}
	})
}

// countingBLAS is gonum's BLAS under another type.
type countingBLAS struct {
	gonum.Implementation
	calls *int
}

func (c countingBLAS) Sgemm(blas.Transpose, blas.Transpose, int, int, int, float32, []float32, int, []float32, int, float32, []float32, int) {
	*c.calls++
}

func TestTheUsersBLASIsHonoured(t *testing.T) {
	own := Name()
	require.Contains(t, []string{"AVX-512", "AVX2", "gonum"}, own)
	t.Cleanup(func() { blas32.Use(gonum.Implementation{}) })

	calls := 0
	blas32.Use(countingBLAS{calls: &calls})
	Gemm(t.Context(), plain, plain, 1, filled(2, 2, 1), filled(2, 2, 1), 0, filled(2, 2, 1))
	require.Equal(t, 1, calls)
	require.Equal(t, "sgemm.countingBLAS", Name())

	blas32.Use(gonum.Implementation{})
	require.Equal(t, own, Name())
}
