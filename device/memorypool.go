package device

import (
	"errors"
	"runtime"
	"sync"
	"weak"
)

// memoryPool is the pool of a device's own memory. It knows who has each block, and so can take back those of tensors that
// were dropped without a Free, once the garbage collector has found them.
type memoryPool struct {
	mu     sync.Mutex
	blocks pool[Handle]
	inUse  map[Handle]blockInUse
	// takesSinceSweep spreads the cost of a sweep, which looks at every block in use, over as many takes.
	takesSinceSweep int
}

type blockInUse struct {
	size  int
	owner weak.Pointer[allocation]
}

func newMemoryPool(accelerator Accelerator, limit int64) *memoryPool {
	return &memoryPool{
		blocks: pool[Handle]{alloc: accelerator.Alloc, free: accelerator.Free, limit: limit},
		inUse:  map[Handle]blockInUse{},
	}
}

func (p *memoryPool) take(owner *allocation, size int) (Handle, error) {
	handle, err := p.tryTake(owner, size, false)
	if errors.Is(err, ErrOutOfMemory) {
		// The collector does not see the pressure on a device, so it may not have run for long.
		runtime.GC()
		handle, err = p.tryTake(owner, size, true)
	}
	return handle, err
}

func (p *memoryPool) tryTake(owner *allocation, size int, mustSweep bool) (Handle, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takesSinceSweep++
	if mustSweep || 4*p.takesSinceSweep > len(p.inUse) {
		p.sweepLocked()
	}
	handle, taken, err := p.blocks.take(size)
	if err != nil {
		return 0, p.blocks.shortOf("device memory", size, err)
	}
	p.inUse[handle] = blockInUse{size: taken, owner: weak.Make(owner)}
	return handle, nil
}

// sweepLocked takes back the blocks whose tensors are gone.
func (p *memoryPool) sweepLocked() {
	p.takesSinceSweep = 0
	for handle, block := range p.inUse {
		if block.owner.Value() == nil {
			p.putLocked(handle)
		}
	}
}

// put takes a block back. It does nothing after close.
func (p *memoryPool) put(handle Handle) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.putLocked(handle)
}

func (p *memoryPool) putLocked(handle Handle) {
	if block, ok := p.inUse[handle]; ok {
		delete(p.inUse, handle)
		p.blocks.put(handle, block.size)
	}
}

func (p *memoryPool) usage() usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.blocks.usage
}

func (p *memoryPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweepLocked()
	p.blocks.trim()
}

// close frees all blocks, in use or not.
func (p *memoryPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for handle := range p.inUse {
		p.putLocked(handle)
	}
	p.blocks.trim()
}
