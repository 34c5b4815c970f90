//go:build !purego

package sgemm

// computeDots takes each element of c as an inner product. The rows of a and the columns of b must be contiguous.
func (p *product) computeDots() {
	for l := 0; l < p.k; l += p.blockDepth {
		depth, beta := min(p.blockDepth, p.k-l), p.betaAt(l)
		// The longer side is walked in the outer loop, so that the larger operand is read from memory only once.
		for outer := range max(p.m, p.n) {
			for inner := range min(p.m, p.n) {
				i, j := outer, inner
				if p.m < p.n {
					i, j = inner, outer
				}
				// The conversions keep a compiler from fusing a product with a sum, which would round differently.
				var old float32
				dst := p.c.at(i, j)
				if beta != 0 {
					old = float32(beta * *dst)
				}
				*dst = old + float32(p.alpha*dot(p.a.at(i, l), p.b.at(l, j), depth))
			}
		}
	}
}
