//go:build !purego

package sgemm

const (
	// blockFloats is the size of a block of b, which is to stay in the L2 cache while all of a passes by.
	blockFloats = 256 * tileDepth
	// maxBlockWidth limits the width of a shallow block, so that a strip of c stays in the cache too.
	maxBlockWidth = 2048
	// groupRows is how many rows of a are packed at a time. It is a whole number of both strips and cache lines.
	groupRows = 8 * tileRows
)

// computeTiles cuts b into blocks, and multiplies all of a by each.
func (p *product) computeTiles() {
	var buf *buffers
	packA, packB := p.packsA(), p.packsB()
	if packA || packB {
		buf, _ = bufferPool.Get().(*buffers)
		defer bufferPool.Put(buf)
	}
	width := p.blockWidth()

	var s strip
	s.alpha, s.cRowStep = p.alpha, p.c.rowStep*floatBytes
	for j := 0; j < p.n; j += width {
		s.columns = min(width, p.n-j)
		for l := 0; l < p.k; l += p.blockDepth {
			s.depth, s.beta = min(p.blockDepth, p.k-l), p.betaAt(l)
			if packB {
				buf.packB(&s, p.kernel, &p.b, l, j)
			} else {
				s.b, s.bTileStep, s.bDepthStep = p.b.at(l, j), p.kernel.width*floatBytes, p.b.rowStep*floatBytes
			}
			i := 0
			if packA {
				i = p.packedStrips(&s, buf, j, l)
			}
			p.stripsInPlace(&s, i, j, l)
		}
	}
}

func (p *product) blockWidth() int {
	if p.n <= blockFloats/tileDepth {
		return p.n // This spares small products a division.
	}
	return min(blockFloats/p.blockDepth, maxBlockWidth) / widestTile * widestTile
}

// packedStrips multiplies the whole strips of a by the block in s, which starts at column j and depth l.
// It returns how many rows that covers.
func (p *product) packedStrips(s *strip, buf *buffers, j, l int) int {
	rows := p.m / tileRows * tileRows
	s.rows, s.aRowStep, s.aDepthStep = tileRows, floatBytes, tileRows*floatBytes
	for i := 0; i < rows; i += groupRows {
		strips := min(groupRows, rows-i) / tileRows
		step := buf.packA(p.a.at(i, l), p.a.columnStep, strips, s.depth)
		for n := range strips {
			s.a, s.c = &buf.a[n*step], p.c.at(i+n*tileRows, j)
			p.kernel.multiply(s)
		}
	}
	return rows
}

// stripsInPlace is like packedStrips for the rows from i on, which it reads where they lie.
func (p *product) stripsInPlace(s *strip, i, j, l int) {
	s.aRowStep, s.aDepthStep = p.a.rowStep*floatBytes, p.a.columnStep*floatBytes
	for ; i < p.m; i += tileRows {
		s.rows, s.a, s.c = min(tileRows, p.m-i), p.a.at(i, l), p.c.at(i, j)
		p.kernel.multiply(s)
	}
}
