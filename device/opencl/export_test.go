package opencl

import (
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/device"
)

// Function returns the address of one of OpenCL's functions, for tests that act as a runtime or a library would.
func Function(name string) uintptr {
	file, err := openLibrary(libraryFile())
	if err != nil {
		panic(err)
	}
	address, err := findSymbol(file, name)
	if err != nil {
		panic(err)
	}
	return address
}

// Call calls a function by its address.
//
//go:uintptrescapes
func Call(address uintptr, args ...uintptr) uintptr { return callC(address, args) }

// OpenReplacing opens the first device on a library in which some functions are others.
func OpenReplacing(replacements map[string]uintptr) (device.Accelerator, error) {
	found, err := findDevices()
	if err != nil {
		return nil, err
	}
	d := found[0]
	d.library = d.library.replacing(replacements)
	return d.open()
}

// CountReplacing counts the devices of such a library.
func CountReplacing(replacements map[string]uintptr) (int, error) {
	l, err := load()
	if err != nil {
		return 0, err
	}
	found, err := l.replacing(replacements).findDevices()
	return len(found), err
}

func (l *library) replacing(replacements map[string]uintptr) *library {
	changed := *l
	for name, address := range replacements {
		changed.functions()[name].address = address
	}
	return &changed
}

// LoadFile loads a library in place of the system's.
func LoadFile(name string) error {
	_, err := loadFile(name)
	return err
}

// Handle returns the cl_kernel.
func (k *Kernel) Handle() uintptr { return k.handle }

// FunctionNames returns the names of all functions that the driver calls.
func FunctionNames() []string { return slices.Collect(maps.Keys(new(library).functions())) }

// StatusName names a status.
func StatusName(code int32) string { return fmt.Sprint(status(code)) }
