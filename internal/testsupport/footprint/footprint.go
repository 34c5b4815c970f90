package footprint

import (
	"bytes"
	"os"
	"runtime"
)

// Usage is what a process holds. Heap is in bytes. Descriptors and shared Mappings are counted on Linux only.
type Usage struct{ Heap, Goroutines, Descriptors, Mappings int }

// Measure collects the garbage, and returns what this process holds.
func Measure() Usage {
	descriptors, _ := os.ReadDir("/proc/self/fd") // before a collection can close a leaked file
	mappings, _ := os.ReadFile("/proc/self/maps")
	return Usage{int(Heap()), runtime.NumGoroutine(), len(descriptors), bytes.Count(mappings, []byte("/memfd:"))}
}

// Heap collects the garbage, and returns the bytes that are left.
func Heap() int64 {
	runtime.GC()
	runtime.GC() // What a sync.Pool points at lasts through one collection.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
