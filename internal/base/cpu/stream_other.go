//go:build !amd64 || purego

package cpu

// CopyStreaming is copy here.
func CopyStreaming(dst, src []byte) { copy(dst, src) }
