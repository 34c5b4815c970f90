package liveness

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
)

const stripeBits = 9

// Counter is a count that many goroutines raise often, and one reads seldom. The zero value is 0.
//
// On one shared word, counting an empty op would cost more than scheduling it. So the count is spread over stripes, and a
// goroutine keeps to one of them, whose cache line then stays with its core.
type Counter struct {
	_       cpu.Pad
	stripes [1 << stripeBits]struct {
		n atomic.Int64
		_ [cpu.LineSize - 8]byte
	}
}

// Increment adds one.
func (c *Counter) Increment() {
	// Go names no goroutine, but each has a stack of its own of at least 2 KiB. Any stripe would give the right sum.
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack)) >> 11)
	c.stripes[stack*0x9e3779b97f4a7c15>>(64-stripeBits)].n.Add(1)
}

// Load returns the count. It includes every Increment that has returned, and perhaps some that are under way.
func (c *Counter) Load() (sum int64) {
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
