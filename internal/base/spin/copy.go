package spin

import "runtime"

// CopyInTurns is copy that offers the processor to other goroutines before each part of long data.
//
// A goroutine that the caller has just woken is queued on the caller's processor. The other processors do not take it from
// there while they have a loop that polls, so it would wait for the end of the copy.
func CopyInTurns(dst, src []byte) {
	const partBytes = 256 << 10
	for len(src) > partBytes {
		runtime.Gosched()
		copy(dst, src[:partBytes])
		dst, src = dst[partBytes:], src[partBytes:]
	}
	copy(dst, src)
}
