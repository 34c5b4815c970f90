package collective

import (
	"github.com/varflow/varflow/internal/base/share"
	"github.com/varflow/varflow/tensor"
)

// parts divides a buffer among the ranks: rank r has the bytes from parts[r] up to parts[r+1].
type parts []int

// set divides by counts of elements. It reuses the memory of p, and returns the result.
func (p *parts) set(counts []int, dtype tensor.DType) parts {
	*p = append((*p)[:0], 0)
	for r, n := range counts {
		*p = append(*p, (*p)[r]+n*dtype.Size())
	}
	return *p
}

// evenCounts returns the length of each rank's share of total, in the memory of scratch.
func evenCounts(scratch []int, total, ranks int) []int {
	counts := scratch[:0]
	for r := range ranks {
		from, to := share.Of(total, r, ranks)
		counts = append(counts, to-from)
	}
	return counts
}

func (p parts) of(data []byte, rank int) []byte { return data[p[rank]:p[rank+1]] }

func (p parts) longest() (size int) {
	for r := range len(p) - 1 {
		size = max(size, p[r+1]-p[r])
	}
	return size
}

// piece returns the i-th run of size bytes of part, which is empty past either end.
func piece(part []byte, i, size int) []byte {
	if i < 0 {
		return nil
	}
	return part[min(i*size, len(part)):min((i+1)*size, len(part))]
}

// counts collects one length from each rank's header, and checks that they add up to total.
func (g *Group) counts(length func(header) int, total int) ([]int, error) {
	counts := g.dstCounts
	for r := range counts {
		counts[r] = length(g.header(r))
	}
	if !addsUp(counts, total) {
		return nil, mismatch("%s: the ranks' parts %v do not add up to %d", kindNames[g.header(0).kind], counts, total)
	}
	return counts, nil
}

func addsUp(counts []int, total int) bool {
	for _, n := range counts {
		if n < 0 || n > total {
			return false
		}
		total -= n
	}
	return total == 0
}

func clone(b tensor.Buffer) tensor.Buffer {
	c := tensor.NewBuffer(b.DType(), b.Len())
	copy(c.Bytes(), b.Bytes())
	return c
}
