//go:build unix

package mockdevice

import "golang.org/x/sys/unix"

// mapWithNoAccess reserves addresses that cannot be read or written.
func mapWithNoAccess(size int) (address uintptr, unmap func(), err error) {
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return 0, nil, err
	}
	return addressOf(mapping), func() { _ = unix.Munmap(mapping) }, nil
}
