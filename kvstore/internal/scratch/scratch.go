package scratch

import (
	"math/bits"
	"sync"

	"github.com/varflow/varflow/tensor"
)

const (
	// Budget is the most that a server has at once, lent or spare, unless one round needs more. The rest of the 64 MiB
	// that a server promises is for its frames and requests.
	Budget = 48 << 20
	// SmallBytes is the size up to which memory is not worth reusing, or counting.
	SmallBytes = 4 << 10
)

// Pool reuses buffers by their exact size, so that a sum can take the place of a stored value and waste nothing. Its zero
// value is ready for use by any number of goroutines.
type Pool struct {
	mu    sync.Mutex
	spare map[int][][]byte // by size
	bytes int              // lent and spare
	// oversized holds what does not fit in the budget, for as long as the garbage collector lets it.
	oversized sync.Pool
}

// Rounded returns one of few sizes that are a little larger. It is for needs that differ each time, which could otherwise
// reuse nothing.
func Rounded(size int) int {
	if size <= SmallBytes {
		return size
	}
	step := 1 << (bits.Len(uint(size)) - 3)
	return (size + step - 1) / step * step
}

// Borrow returns aligned memory with any content.
func (p *Pool) Borrow(size int) []byte {
	if b := p.reuse(size); b != nil {
		return b
	}
	return tensor.NewBuffer(tensor.U8, size).Bytes()[:size:size]
}

func (p *Pool) reuse(size int) []byte {
	if size <= SmallBytes {
		return nil
	}
	if size > Budget {
		if b, ok := p.oversized.Get().(*[]byte); ok && len(*b) == size {
			return *b
		}
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare[size]) > 0 {
		return p.takeLocked(size)
	}
	p.bytes += size
	for other := range p.spare {
		for p.bytes > Budget && len(p.spare[other]) > 0 {
			p.bytes -= len(p.takeLocked(other))
		}
		if p.bytes <= Budget {
			break
		}
	}
	return nil
}

func (p *Pool) takeLocked(size int) []byte {
	list := p.spare[size]
	last := len(list) - 1
	b := list[last]
	list[last] = nil
	p.spare[size] = list[:last]
	if last == 0 {
		delete(p.spare, size)
	}
	return b
}

// GiveBack takes what Borrow has returned, or other aligned memory of that length in its place.
func (p *Pool) GiveBack(b []byte) {
	switch size := len(b); {
	case size <= SmallBytes:
	case size > Budget:
		p.oversized.Put(new(b))
	default:
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.bytes > Budget {
			p.bytes -= size
			return
		}
		if p.spare == nil {
			p.spare = map[int][][]byte{}
		}
		p.spare[size] = append(p.spare[size], b)
	}
}
