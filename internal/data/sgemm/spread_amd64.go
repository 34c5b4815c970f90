//go:build !purego

package sgemm

import (
	"context"
	"math"

	"github.com/varflow/varflow/internal/sched/fanout"
)

const (
	// spreadCost is the least cost at which a product is divided, and partCost the least that a part is to have.
	// They take a core about 400 and 50 µs, against some tens of µs to wake a worker.
	spreadCost = 32e6
	partCost   = 4e6

	// partsPerWorker is above 1 so that the others can take over from a worker that starts late or runs slowly.
	partsPerWorker = 2
)

// cost estimates the time of a product, in floating-point operations. Each dimension is padded to account for moving
// the matrix that lacks it, which is most of the work when that dimension is small.
func cost(m, n, k int) float64 {
	const padding = 8
	return 2 * float64(m+padding) * float64(n+padding) * float64(k+padding)
}

// spread computes the product, with the help of the op's other workers if it is large.
func (p *product) spread(ctx context.Context) {
	total := cost(p.m, p.n, p.k)
	if total >= spreadCost {
		if workers := fanout.Workers(ctx); workers > 1 {
			p.computeParts(ctx, int(min(total/partCost, float64(workers*partsPerWorker))))
			return
		}
	}
	p.compute()
}

// computeParts cuts c into at most limit rectangles. Each is a product of its own over the whole depth, so the workers
// share nothing that they write, and never wait for each other.
//
// The receiver is a copy because it moves to the heap, which a product that is not divided must not pay for.
func (p product) computeParts(ctx context.Context, limit int) {
	height, width := p.partShape(limit)
	across := ceilDiv(p.n, width)
	fanout.Do(ctx, "part of gemm", ceilDiv(p.m, height)*across, func(index int) {
		i, j := index/across*height, index%across*width
		part := p
		part.m, part.n = min(height, p.m-i), min(width, p.n-j)
		part.a.data, part.b.data, part.c.data = p.a.from(i, 0), p.b.from(0, j), p.c.from(i, j)
		part.compute()
	})
}

// partShape returns the cheapest rectangle of whole tiles of which at most limit cover c. It tends to be square, which
// is the shape that reads the least of a and b.
func (p *product) partShape(limit int) (height, width int) {
	best := math.Inf(1)
	for across := 1; across <= limit; across++ {
		h := min(ceilDiv(p.m, limit/across*tileRows)*tileRows, p.m)
		w := min(ceilDiv(p.n, across*widestTile)*widestTile, p.n)
		if c := cost(h, w, p.k); c < best {
			best, height, width = c, h, w
		}
	}
	return height, width
}
