//go:build !purego

package cpu

// IsIntel tells whether the processor is Intel's.
func IsIntel() bool { return vendorPrefix() == 'G'|'e'<<8|'n'<<16|'u'<<24 }

// vendorPrefix returns the first four letters of the vendor's name, which is GenuineIntel for Intel.
func vendorPrefix() uint32
