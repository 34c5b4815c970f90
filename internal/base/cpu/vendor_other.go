//go:build !amd64 || purego

package cpu

// IsIntel is false where there is no assembly to ask the processor.
func IsIntel() bool { return false }
