package mockdevice

import "golang.org/x/sys/windows"

// mapWithNoAccess reserves addresses that cannot be read or written.
func mapWithNoAccess(size int) (address uintptr, unmap func(), err error) {
	address, err = windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
	return address, func() { _ = windows.VirtualFree(address, 0, windows.MEM_RELEASE) }, err
}
