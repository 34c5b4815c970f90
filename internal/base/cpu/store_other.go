//go:build !amd64 || race || purego

package cpu

import "sync/atomic"

// StoreRelease is an atomic store that is ordered after the writes before it.
func StoreRelease[T uint32 | uint64](p *T, value T) {
	switch p := any(p).(type) {
	case *uint32:
		atomic.StoreUint32(p, uint32(value))
	case *uint64:
		atomic.StoreUint64(p, uint64(value))
	}
}
