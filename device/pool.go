package device

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/dustin/go-humanize"
)

// pool keeps blocks of memory for reuse, because a driver's allocation is slow, and its free may wait for the whole device.
// A block is a Handle or a slice. It is never divided, so a tensor of its own begins at offset 0. A pool is not safe for
// concurrent use.
type pool[Block Handle | []byte] struct {
	alloc func(size int) (Block, error)
	free  func(Block)
	limit int64

	idle map[int][]Block // by size
	usage
}

// usage is in bytes.
type usage struct{ inUse, cached, peak int64 }

const (
	minBlockBytes = 512
	// sizeBits are the leading bits that a block's size may have set, so rounding up wastes less than an eighth.
	sizeBits = 4
)

// blockSize rounds a size up, so that tensors of nearly one size share their blocks.
func blockSize(size int) int {
	step := max(1<<max(bits.Len(uint(size))-sizeBits, 0), minBlockBytes)
	return max((size+step-1)&^(step-1), size) // the first may overflow
}

// take returns a block of at least size bytes, and its own size.
func (p *pool[Block]) take(size int) (block Block, taken int, err error) {
	taken = blockSize(size)
	if block, ok := p.takeIdle(taken); ok {
		return block, taken, nil
	}
	if p.cached > p.peak {
		p.trim() // The sizes keep changing, so most of what is kept will never be asked for.
	}
	block, err = p.takeNew(taken)
	if errors.Is(err, ErrOutOfMemory) {
		p.trim()
		block, err = p.takeNew(taken)
	}
	if errors.Is(err, ErrOutOfMemory) && taken > size {
		taken = size
		block, err = p.takeNew(taken)
	}
	return block, taken, err
}

func (p *pool[Block]) takeIdle(size int) (block Block, ok bool) {
	blocks := p.idle[size]
	if len(blocks) == 0 {
		return block, false
	}
	p.idle[size] = blocks[:len(blocks)-1]
	p.cached -= int64(size)
	p.noteTaken(size)
	return blocks[len(blocks)-1], true
}

func (p *pool[Block]) takeNew(size int) (block Block, err error) {
	if int64(size) > p.limit-p.inUse-p.cached {
		return block, fmt.Errorf("%w: the limit is %s", ErrOutOfMemory, humanize.IBytes(uint64(p.limit)))
	}
	if block, err = p.alloc(size); err == nil {
		p.noteTaken(size)
	}
	return block, err
}

func (p *pool[Block]) noteTaken(size int) {
	p.inUse += int64(size)
	p.peak = max(p.peak, p.inUse)
}

// put takes a block back, with the size that take has given.
func (p *pool[Block]) put(block Block, size int) {
	if p.idle == nil {
		p.idle = map[int][]Block{}
	}
	p.idle[size] = append(p.idle[size], block)
	p.inUse -= int64(size)
	p.cached += int64(size)
}

// trim frees the idle blocks.
func (p *pool[Block]) trim() {
	for _, blocks := range p.idle {
		for _, block := range blocks {
			p.free(block)
		}
	}
	p.idle, p.cached = nil, 0
}

// shortOf words the failure to take size bytes of some kind of memory.
func (p *pool[Block]) shortOf(kind string, size int, err error) error {
	return fmt.Errorf("taking %s of %s, with %s in use: %w", humanize.IBytes(uint64(size)), kind, humanize.IBytes(uint64(p.inUse)), err)
}
