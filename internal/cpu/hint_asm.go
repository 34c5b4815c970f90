//go:build (amd64 || arm64) && !purego

package cpu

import "unsafe"

// Pause idles for n spin-loop hints, some tens of nanoseconds each. n must be positive.
func Pause(n int)

// Prefetch starts to fetch, for writing, the two cache lines from p on.
//
//go:noescape
func Prefetch(p unsafe.Pointer)
