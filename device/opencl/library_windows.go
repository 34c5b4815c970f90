package opencl

import (
	"syscall"

	"golang.org/x/sys/windows"
)

func libraryFile() string { return "OpenCL.dll" }

// openLibrary looks beside the program and in the system's folder, and not in the working one.
func openLibrary(name string) (uintptr, error) {
	file, err := windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	return uintptr(file), err
}

func findSymbol(file uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(file), name)
}

func callC(address uintptr, args []uintptr) uintptr {
	result, _, _ := syscall.SyscallN(address, args...)
	return result
}
