//go:build !race && !purego

package cpu

// StoreRelease is an atomic store that is ordered after the writes before it, but not before the reads after it.
// On amd64 every store is, so this spares the fence of sync/atomic.
func StoreRelease[T uint32 | uint64](p *T, value T) { *p = value }
