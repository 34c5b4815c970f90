//go:build !purego

package sgemm

import (
	"context"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// matrix is a view whose element (i, j) is data[i*rowStep+j*columnStep]. At least one of the steps is 1.
//
// Its methods change it in place and one field at a time. A copy of a struct that was just written stalls the
// processor, and a few such stalls took half the time of a tiny product.
type matrix struct {
	data                []float32
	rowStep, columnStep int
}

// view makes m a view of g, transposed as t says, and returns its shape. It checks that the data is long enough, since
// the assembly does not.
func (m *matrix) view(g *blas32.General, t blas.Transpose) (rows, columns int) {
	if g.Rows < 0 || g.Cols < 0 || g.Stride < max(g.Cols, 1) {
		panic("sgemm: a matrix has a bad shape or stride")
	}
	if g.Rows > 0 && g.Cols > 0 && len(g.Data) < (g.Rows-1)*g.Stride+g.Cols {
		panic("sgemm: a matrix has too little data")
	}
	switch t {
	case blas.NoTrans:
		m.data, m.rowStep, m.columnStep = g.Data, g.Stride, 1
		return g.Rows, g.Cols
	case blas.Trans, blas.ConjTrans:
		m.data, m.rowStep, m.columnStep = g.Data, 1, g.Stride
		return g.Cols, g.Rows
	}
	panic("sgemm: unknown transpose")
}

func (m *matrix) at(i, j int) *float32 { return &m.data[i*m.rowStep+j*m.columnStep] }

// from returns the data from element (i, j) on.
func (m *matrix) from(i, j int) []float32 { return m.data[i*m.rowStep+j*m.columnStep:] }

// product is the work of setting c = alpha a b + beta c, where c is m by n and the depth of the sums is k.
type product struct {
	kernel      *kernel
	m, n, k     int
	a, b, c     matrix
	alpha, beta float32

	// These fix the order of the sums. They are chosen once, from the whole shape, and the parts of a product inherit
	// them, so that the result does not depend on how the product is divided.
	useDots    bool
	blockDepth int
}

func (k *kernel) gemm(ctx context.Context, tA, tB blas.Transpose, alpha float32, a, b blas32.General, beta float32, c blas32.General) {
	var p product
	p.kernel, p.alpha, p.beta = k, alpha, beta
	var aRows, bRows, bColumns int
	aRows, p.k = p.a.view(&a, tA)
	bRows, bColumns = p.b.view(&b, tB)
	p.m, p.n = p.c.view(&c, blas.NoTrans)
	switch {
	case aRows != p.m || bRows != p.k || bColumns != p.n:
		panic("sgemm: the shapes do not fit")
	case p.m == 0 || p.n == 0:
	case p.k == 0 || alpha == 0:
		p.scale()
	default:
		p.plan()
		p.spread(ctx)
	}
}

// scale sets c = beta c.
func (p *product) scale() {
	if p.beta == 1 {
		return
	}
	for i := range p.m {
		row := p.c.from(i, 0)[:p.n]
		if p.beta == 0 {
			clear(row)
			continue
		}
		for j := range row {
			row[j] *= p.beta
		}
	}
}

const (
	// tileDepth is the most terms that a tile sums in its registers. A strip of a this deep stays in the L1 cache.
	tileDepth = 512
	// streamDepth replaces it when a is a single strip, so that each element of b is used once. Such a product waits
	// for memory, and the processor fetches ahead only along so many rows at a time.
	streamDepth = 8
	// dotDepth is the most terms of one call of dot. The few rows that are used again stay in the cache.
	dotDepth = 2048
)

// plan chooses the order of the sums. It must not look at the kernel, or the kernels would give different results.
func (p *product) plan() {
	// Vectors run along the rows of c, so a single column is better computed as a row, by transposing everything.
	if p.n == 1 && p.m > 1 && p.c.rowStep == 1 {
		p.m, p.n = p.n, p.m
		p.a.data, p.b.data = p.b.data, p.a.data
		p.a.rowStep, p.b.columnStep = p.b.columnStep, p.a.rowStep
		p.a.columnStep, p.b.rowStep = p.b.rowStep, p.a.columnStep
		p.c.rowStep = p.n
	}

	// A tile pays when it uses what it loads several times. Otherwise it is better to run vectors along the depth,
	// provided that both operands are stored that way, and that the sums are either long or very few.
	littleReuse := min(p.m, p.n) <= 3 || p.m*p.n <= 48
	alongDepth := p.a.columnStep == 1 && p.b.rowStep == 1
	p.useDots = littleReuse && alongDepth && (p.k >= 32 || p.m*p.n <= 4)

	switch {
	case p.useDots:
		p.blockDepth = dotDepth
	case p.m <= tileRows && p.n > 2*widestTile && p.b.columnStep == 1:
		p.blockDepth = min(p.k, streamDepth)
	case p.k <= tileDepth:
		p.blockDepth = p.k
	default:
		// The blocks are made even, because a shallow last block would cost a whole pass over c for little work.
		p.blockDepth = ceilDiv(p.k, ceilDiv(p.k, tileDepth))
	}
}

// compute does the whole product on the calling goroutine.
func (p *product) compute() {
	if p.useDots {
		p.computeDots()
	} else {
		p.computeTiles()
	}
}

// betaAt returns the factor of c for the block that starts at a depth. Later blocks add to the first one's result.
func (p *product) betaAt(depth int) float32 {
	if depth > 0 {
		return 1
	}
	return p.beta
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
