//go:build !purego

package cpu

import "unsafe"

// CopyStreaming is copy that writes past the caches, for data that will not be read again while it could be in them.
// dst and src have one length, and do not overlap.
func CopyStreaming(dst, src []byte) {
	head := min(int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%LineSize), len(dst))
	tail := len(dst) - (len(dst)-head)%LineSize
	copy(dst[:head], src)
	if head < tail {
		streamLines(dst[head:tail], src[head:tail])
	}
	copy(dst[tail:], src[tail:])
}

// streamLines takes a dst of whole cache lines, at least one.
//
//go:noescape
func streamLines(dst, src []byte)
