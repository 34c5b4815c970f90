//go:build (amd64 || arm64) && !purego

package cpu

import "unsafe"

// Pause idles for n spin-loop hints, some tens of nanoseconds each. n must be positive.
func Pause(n int)

// Prefetch starts to fetch, for writing, the two cache lines from p on.
//
//go:noescape
func Prefetch(p unsafe.Pointer)

// PrefetchLines starts to fetch, for writing, those cache lines of an array at base that have the given indices.
// There must be at least one.
//
//go:noescape
func PrefetchLines(base unsafe.Pointer, indices []int32)

// PrefetchRange starts to fetch, for writing, the cache lines of data, which starts on one.
//
//go:noescape
func PrefetchRange(data []byte)
