//go:build !purego

package sgemm

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/varflow/varflow/internal/sched/fanout"
)

// fma32 returns x y + z, rounded once. Rounding math.FMA's result to float32 would round twice.
//
//go:norace
func fma32(x, y, z float32) float32 {
	product := float64(x) * float64(y) // This is exact.
	sum := product + float64(z)
	fromZ := sum - product
	lost := (product - (sum - fromZ)) + (float64(z) - fromZ)
	// An inexact sum is moved to its neighbour with an odd last bit, which cannot be mistaken for a tie afterwards.
	if lost != 0 && math.Float64bits(sum)&1 == 0 {
		sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return float32(sum)
}

// inOrder states in plain Go how an element of c is rounded. x is its row of a, and y its column of b.
// The race detector is kept out of it and its helpers, which share nothing and would take seconds under it.
//
//go:norace
func inOrder(p *product, x, y []float32, c float32) float32 {
	for from := 0; from < len(x); from += p.blockDepth {
		var sums [32]float32
		lanes := 1
		if p.useDots {
			lanes = len(sums)
		}
		for l := from; l < min(from+p.blockDepth, len(x)); l++ {
			lane := l & (lanes - 1)
			sums[lane] = fma32(x[l], y[l], sums[lane])
		}
		for half := lanes / 2; half > 0; half /= 2 {
			for i := range half {
				sums[i] += sums[i+half]
			}
		}
		switch beta, term := p.betaAt(from), float32(p.alpha*sums[0]); {
		case beta == 0:
			c = term
		case p.useDots:
			c = term + float32(beta*c)
		default:
			c = fma32(beta, c, term)
		}
	}
	return c
}

// expect returns c's data with each element replaced by a function of its row of a, its column of b and itself.
// The gaps keep their values, so they serve as guards.
func (s shape) expect(a, b, c blas32.General, element func(x, y []float32, c float32) float32) []float32 {
	want := slices.Clone(c.Data)
	columns := lines(b, s.tB != plain)
	for i, row := range lines(a, s.tA == plain) {
		for j, column := range columns {
			want[i*c.Stride+j] = element(row, column, want[i*c.Stride+j])
		}
	}
	return want
}

// lines returns the rows of g, or else its columns.
//
//go:norace
func lines(g blas32.General, rows bool) [][]float32 {
	count, length, between, along := g.Rows, g.Cols, g.Stride, 1
	if !rows {
		count, length, between, along = length, count, along, between
	}
	all := make([][]float32, count)
	for i := range all {
		all[i] = make([]float32, length)
		for j := range length {
			all[i][j] = g.Data[i*between+j*along]
		}
	}
	return all
}

// planned returns the product that gemm makes of its arguments.
func planned(s shape, alpha float32, a, b blas32.General, beta float32, c blas32.General) *product {
	p := &product{m: s.m, n: s.n, k: s.k, alpha: alpha, beta: beta}
	p.a.view(&a, s.tA)
	p.b.view(&b, s.tB)
	p.c.view(&c, plain)
	p.plan()
	return p
}

func TestEveryKernelSumsInTheStatedOrder(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		r := rand.New(rand.NewPCG(2, 2))
		for _, s := range testShapes() {
			alpha, beta := factors(r)
			a, b, c := s.operands(r, gap(r))
			p := planned(s, alpha, a, b, beta, c)
			want := s.expect(a, b, c, func(x, y []float32, c float32) float32 { return inOrder(p, x, y, c) })
			k.gemm(t.Context(), s.tA, s.tB, alpha, a, b, beta, c)
			requireClose(t, want, c.Data, 0, s)
		}
	})
}

// workers is a pool that starts a goroutine for each helper.
type workers struct {
	count   int
	helpers int
	running sync.WaitGroup
}

func (w *workers) Workers() int { return w.count }

func (w *workers) Help(_ string, work func()) {
	w.helpers++
	w.running.Go(work)
}

func (w *workers) context(t *testing.T) context.Context {
	t.Cleanup(w.running.Wait)
	return context.WithValue(t.Context(), fanout.PoolKey{}, w)
}

func TestDividingChangesNoBit(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		r := rand.New(rand.NewPCG(3, 3))
		ctx := (&workers{count: 4}).context(t)
		for _, s := range testShapes() {
			alpha, beta := factors(r)
			a, b, whole := s.operands(r, gap(r))
			divided := clone(whole)
			k.gemm(t.Context(), s.tA, s.tB, alpha, a, b, beta, whole)
			p := planned(s, alpha, a, b, beta, divided)
			p.kernel = k
			p.computeParts(ctx, 1+r.IntN(128))
			requireClose(t, whole.Data, divided.Data, 0, s)
		}
	})
}

func TestOnlyLargeProductsTakeHelpers(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		helpers := func(s shape, count int) int {
			pool := &workers{count: count}
			a, b, c := s.operands(rand.New(rand.NewPCG(4, 4)), 0)
			k.gemm(pool.context(t), s.tA, s.tB, 1, a, b, 0, c)
			return pool.helpers
		}
		for _, s := range mnistShapes {
			require.Zero(t, helpers(s, 64), s)
		}
		large := shape{plain, plain, 256, 256, 256}
		require.Zero(t, helpers(large, 1))
		require.Equal(t, 3, helpers(large, 4))
	})
}

func TestPartsKeepManyWorkersBusy(t *testing.T) {
	for _, p := range []product{{m: 4096, n: 4096, k: 4096}, {m: 1 << 16, n: 10, k: 512}, {m: 1, n: 1 << 16, k: 512}} {
		height, width := p.partShape(128)
		require.InDelta(t, 124, ceilDiv(p.m, height)*ceilDiv(p.n, width), 4, "%d by %d", p.m, p.n)
	}
}
