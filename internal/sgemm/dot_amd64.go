//go:build !purego

package sgemm

// computeDots takes each element of c as an inner product. The rows of a and the columns of b must be contiguous.
func (p *product) computeDots() {
	// The longer side is walked in the outer loop, so that the larger operand is read from memory only once.
	long, short, c := p.a, p.b.transposed(), p.c
	outer, inner := p.m, p.n
	if outer < inner {
		long, short, c = short, long, c.transposed()
		outer, inner = inner, outer
	}
	for l := 0; l < p.k; l += p.blockDepth {
		depth, beta := min(p.blockDepth, p.k-l), p.betaAt(l)
		for i := range outer {
			x := long.at(i, l)
			for j := range inner {
				// The conversions keep a compiler from fusing a product with the sum, which would round differently.
				dst := c.at(i, j)
				sum := float32(p.alpha * dot(x, short.at(j, l), depth))
				if beta == 0 {
					*dst = sum + 0
				} else {
					*dst = sum + float32(beta**dst)
				}
			}
		}
	}
}
