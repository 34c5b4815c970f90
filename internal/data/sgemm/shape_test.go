package sgemm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

const plain, trans = blas.NoTrans, blas.Trans

// mnistShapes are the products of one step of examples/mnist.
var mnistShapes = []shape{
	{plain, plain, 64, 128, 784},
	{trans, plain, 784, 128, 64},
	{plain, plain, 64, 10, 128},
	{trans, plain, 128, 10, 64},
	{plain, trans, 64, 128, 10},
}

// shape describes a product whose result is m by n, and whose sums have k terms.
type shape struct {
	tA, tB  blas.Transpose
	m, n, k int
}

func (s shape) String() string { return fmt.Sprintf("%c%c_m%d_n%d_k%d", s.tA, s.tB, s.m, s.n, s.k) }

// operands returns random matrices for s, with gap unused elements between their rows.
func (s shape) operands(r *rand.Rand, gap int) (a, b, c blas32.General) {
	return random(r, s.tA, s.m, s.k, gap), random(r, s.tB, s.k, s.n, gap), random(r, plain, s.m, s.n, gap)
}

// random returns a matrix that is rows by columns once it is transposed as t says.
//
//go:norace
func random(r *rand.Rand, t blas.Transpose, rows, columns, gap int) blas32.General {
	if t != plain {
		rows, columns = columns, rows
	}
	g := blas32.General{Rows: rows, Cols: columns, Stride: max(columns+gap, 1)}
	g.Data = make([]float32, max((rows-1)*g.Stride+columns, 0))
	// One draw seeds a generator that is cheap enough for the race detector to leave the tests quick.
	state := r.Uint64()
	for i := range g.Data {
		state = state*6364136223846793005 + 1442695040888963407
		g.Data[i] = float32(int32(state>>32)) / (1 << 31)
	}
	return g
}

// testShapes returns shapes that reach every height and edge of a tile, and cross every size of block.
func testShapes() []shape {
	sizes := [][3]int{
		{1, 1, 1}, {1, 1, 4200}, {1, 300, 1}, {300, 1, 1}, {1, 300, 70}, {300, 1, 70}, {1, 2200, 19}, {2200, 1, 19},
		{3, 70, 2100}, {70, 2, 300}, {6, 8, 77}, {205, 3, 90}, {25, 64, 513}, {13, 270, 500}, {110, 80, 100}, {13, 2200, 5},
		{25, 20, 450},
	}
	r := rand.New(rand.NewPCG(1, 1))
	for n := 1; n <= 130; n++ {
		sizes = append(sizes, [3]int{1 + r.IntN(14), n, 1 + r.IntN(12)})
	}
	for m := 1; m <= 6; m++ {
		for _, n := range []int{5, 12, 16, 30, 40, 55, 64} {
			sizes = append(sizes, [3]int{m, n, 3})
		}
	}
	for k := 32; k <= 64; k++ {
		sizes = append(sizes, [3]int{1 + r.IntN(4), 1 + r.IntN(4), k})
	}
	var shapes []shape
	for _, size := range sizes {
		for _, t := range [][2]blas.Transpose{{plain, plain}, {plain, trans}, {trans, plain}, {blas.ConjTrans, trans}} {
			shapes = append(shapes, shape{t[0], t[1], size[0], size[1], size[2]})
		}
	}
	return shapes
}

func factors(r *rand.Rand) (alpha, beta float32) {
	return []float32{1, -0.7}[r.IntN(2)], []float32{0, 0, 1, 0.3}[r.IntN(4)]
}

// gap is mostly 0, because some routes are taken only by dense matrices.
func gap(r *rand.Rand) int { return []int{0, 0, 3}[r.IntN(3)] }

func clone(g blas32.General) blas32.General {
	g.Data = slices.Clone(g.Data)
	return g
}

// requireClose fails on any NaN. With a tolerance of 0 it requires the same bits.
func requireClose(t *testing.T, want, got []float32, tolerance float64, s shape) {
	t.Helper()
	for i, w := range want {
		near := math.Abs(float64(w-got[i])) <= tolerance
		if !near || tolerance == 0 && math.Float32bits(w) != math.Float32bits(got[i]) {
			t.Fatalf("%v: element %d is %v, want %v", s, i, got[i], w)
		}
	}
}

// forEachKernel runs a subtest for each kernel that the processor has, so that a verbose log names them.
func forEachKernel(t *testing.T, test func(t *testing.T, k *kernel)) {
	if len(kernels) == 0 {
		t.Skip("this build has no kernel for this processor")
	}
	for _, k := range kernels {
		t.Run(k.name, func(t *testing.T) { test(t, k) })
	}
}
