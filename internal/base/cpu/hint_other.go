//go:build (!amd64 && !arm64) || purego

package cpu

import (
	"sync/atomic"
	"unsafe"
)

// Pause idles for n short steps. n must be positive.
func Pause(n int) {
	var steps atomic.Int32
	for range 4 * n {
		steps.Add(1)
	}
}

// Prefetch does nothing here.
func Prefetch(unsafe.Pointer) {}

// PrefetchLines does nothing here.
func PrefetchLines(unsafe.Pointer, []int32) {}

// PrefetchRange does nothing here.
func PrefetchRange([]byte) {}
