//go:build !purego

package sgemm

import "sync"

const (
	// lineFloats is the size of a cache line. Panels lie a line further apart than they need to, because at a distance
	// that is a power of two they would all compete for the same few sets of the cache while they are written.
	lineFloats = 16

	// l1Floats is a span of memory that fits into any L1 cache, whatever the steps within it.
	l1Floats = 8192

	// nearFloats is the longest step between rows at which reading b in place was measured to cost little.
	nearFloats = 256
)

// buffers is where one goroutine packs its operands. It is large enough for Go to align it to a page, and both arrays
// are whole cache lines, so that no vector of b straddles two lines.
type buffers struct {
	b [blockFloats + maxBlockWidth]float32 // There is a spare line for each panel, which has at least 16 columns.
	a [groupRows / tileRows * (tileRows*tileDepth + lineFloats)]float32
}

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

// packsA tells whether copying a pays. Rows that are stored as rows are as good as packed. A transposed a would have a
// tile touch a new cache line at each step, which is worth avoiding unless those lines are few or close together.
func (p *product) packsA() bool {
	return p.a.rowStep == 1 && p.m >= tileRows && p.blockDepth*p.a.columnStep > l1Floats
}

// packsB tells whether b is copied. A transposed b must be, since a kernel loads adjacent columns as a vector.
// For any other, it pays only if the block is not in the L1 cache anyway, and enough strips use the copy. Two are
// enough if the rows of b lie so far apart that the processor would not fetch them ahead.
func (p *product) packsB() bool {
	if p.b.columnStep != 1 {
		return p.n > 1
	}
	if p.b.rowStep <= p.kernel.width || p.blockDepth*p.b.rowStep <= l1Floats {
		return false
	}
	if p.b.rowStep > nearFloats {
		return p.m > tileRows
	}
	return p.m > 4*tileRows
}

// packA copies strips of a transposed matrix to buf.a, and returns the distance between them there.
func (buf *buffers) packA(a *float32, depthStep, strips, depth int) (step int) {
	step = tileRows*depth + lineFloats
	copyPanels6(&buf.a[0], step*floatBytes, a, depthStep*floatBytes, strips, depth)
	return step
}

// packB copies the block that s describes, which starts at element (top, left) of b, as one panel for each tile.
// It points s at the copy.
func (buf *buffers) packB(s *strip, k *kernel, b *matrix, top, left int) {
	step := k.width*s.depth + lineFloats
	s.b, s.bTileStep, s.bDepthStep = &buf.b[0], step*floatBytes, k.width*floatBytes

	if b.columnStep != 1 {
		for j, panel := 0, 0; j < s.columns; j, panel = j+k.width, panel+step {
			columns := min(k.width, s.columns-j)
			for n := 0; n < columns; n += transposeRows {
				transpose(&buf.b[panel+n], s.bDepthStep, b.at(top, left+j+n), b.columnStep*floatBytes, columns-n, s.depth)
			}
		}
		return
	}

	whole, rest := s.columns/k.width, s.columns%k.width
	if whole > 0 {
		k.copyPanels(s.b, s.bTileStep, b.at(top, left), b.rowStep*floatBytes, whole, s.depth)
	}
	if rest > 0 {
		for l := range s.depth {
			copy(buf.b[whole*step+l*k.width:], b.from(top+l, left+whole*k.width)[:rest])
		}
	}
}
