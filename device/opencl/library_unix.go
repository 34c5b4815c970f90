//go:build linux || darwin

package opencl

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func libraryFile() string {
	if runtime.GOOS == "darwin" {
		return "/System/Library/Frameworks/OpenCL.framework/OpenCL"
	}
	return "libOpenCL.so.1"
}

func openLibrary(name string) (uintptr, error) {
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(file uintptr, name string) (uintptr, error) { return purego.Dlsym(file, name) }

func callC(address uintptr, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
