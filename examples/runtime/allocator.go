package main

import (
	"math/bits"
	"sync"
)

// allocator pools the memory of tensors in powers of two. It keeps as much as was ever in use at once.
// The zero value is empty.
type allocator struct {
	mu   sync.Mutex
	free [bits.UintSize][][]float32
	usage
}

// usage counts bytes.
type usage struct{ inUse, pooled int }

const elementBytes = 4

func class(n int) int { return bits.Len(uint(max(n, 1) - 1)) }

// get returns n elements of any value.
func (a *allocator) get(n int) []float32 {
	c := class(n)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inUse += elementBytes << c
	last := len(a.free[c]) - 1
	if last < 0 {
		return make([]float32, n, 1<<c)
	}
	data := a.free[c][last]
	a.free[c] = a.free[c][:last]
	a.pooled -= elementBytes << c
	return data[:n]
}

// put takes back what get returned, or nil.
func (a *allocator) put(data []float32) {
	if data == nil {
		return
	}
	c := class(cap(data))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.free[c] = append(a.free[c], data)
	a.inUse -= elementBytes << c
	a.pooled += elementBytes << c
}

func (a *allocator) measure() usage {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.usage
}
