package device

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// PageLocked returns a host tensor of zeros that [Copy] moves to and from this device directly, and so at full speed.
//
// The engine's Free gives its memory back, after which no slice of it may be used. The garbage collector never does, since
// it cannot see those slices.
func (d *Device) PageLocked(dtype tensor.DType, shape ...int) (*tensor.Tensor, error) {
	size := staging.Size(d.Empty(dtype, shape...).Buffer()) // which checks the arguments, and takes no memory
	if size == 0 {
		return tensor.Zeros(dtype, shape...), nil
	}
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	block, err := d.pageLocked.takeForTensor(size)
	if err != nil {
		return nil, d.noteFailure(err)
	}
	clear(block)
	v := new(vars.Var)
	(*dep.Var)(v).SetMemory(dep.ReleaseFunc(sync.OnceFunc(func() { d.pageLocked.putOfTensor(block) })))
	return tensor.On(v, tensor.BufferOfBytes(dtype, block[:size])).Reshape(shape...), nil
}

// pageLockedPool is the pool of the host memory that a device can copy. A block is a whole slice of the accelerator's.
// Tensors may outlast the device, so it is this pool that closes the accelerator, after the last of them.
type pageLockedPool struct {
	accelerator Accelerator

	mu        sync.Mutex
	blocks    pool[[]byte]
	ofTensors [][]byte // in the order of their addresses
	closing   bool
}

func newPageLockedPool(accelerator Accelerator) *pageLockedPool {
	alloc := func(size int) ([]byte, error) {
		block, err := accelerator.AllocPageLocked(size)
		if err == nil && len(block) != size { // The pool goes by a block's length.
			accelerator.FreePageLocked(block)
			return nil, fmt.Errorf("the driver gave %d bytes, and was asked for %d", len(block), size)
		}
		return block, err
	}
	blocks := pool[[]byte]{alloc: alloc, free: accelerator.FreePageLocked, limit: math.MaxInt64}
	return &pageLockedPool{accelerator: accelerator, blocks: blocks}
}

// take returns a block of at least size bytes.
func (p *pageLockedPool) take(size int) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	block, _, err := p.blocks.take(size)
	if err != nil {
		return nil, p.blocks.shortOf("page-locked memory", size, err)
	}
	return block, nil
}

func (p *pageLockedPool) put(block []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocks.put(block, len(block))
}

func (p *pageLockedPool) takeForTensor(size int) ([]byte, error) {
	block, err := p.take(size)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	place, _ := p.findLocked(block)
	p.ofTensors = slices.Insert(p.ofTensors, place, block)
	return block, nil
}

func (p *pageLockedPool) putOfTensor(block []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	place, _ := p.findLocked(block)
	p.ofTensors = slices.Delete(p.ofTensors, place, place+1)
	p.blocks.put(block, len(block))
	if p.closing {
		_ = p.finishLocked() // Close has returned, so nobody is left to tell.
	}
}

// holds tells whether data, which is not empty, lies in a page-locked tensor.
func (p *pageLockedPool) holds(data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	place, atStart := p.findLocked(data)
	if !atStart {
		place--
	}
	return place >= 0 && addressOf(data)+uintptr(len(data)) <= addressOf(p.ofTensors[place])+uintptr(len(p.ofTensors[place]))
}

func (p *pageLockedPool) findLocked(data []byte) (place int, found bool) {
	return slices.BinarySearchFunc(p.ofTensors, addressOf(data), func(block []byte, address uintptr) int {
		return cmp.Compare(addressOf(block), address)
	})
}

func addressOf(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func (p *pageLockedPool) usage() usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.blocks.usage
}

func (p *pageLockedPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocks.trim()
}

// close is called when the device has no other use left for the accelerator.
func (p *pageLockedPool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closing = true
	return p.finishLocked()
}

func (p *pageLockedPool) finishLocked() error {
	p.blocks.trim()
	if len(p.ofTensors) > 0 {
		return nil
	}
	return p.accelerator.Close()
}
