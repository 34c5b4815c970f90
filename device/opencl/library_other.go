//go:build !linux && !darwin && !windows

package opencl

import (
	"errors"
	"fmt"
)

var errSystem = fmt.Errorf("the opencl driver needs Linux, macOS or Windows: %w", errors.ErrUnsupported)

func libraryFile() string { return "" }

func openLibrary(string) (uintptr, error) { return 0, errSystem }

func findSymbol(uintptr, string) (uintptr, error) { return 0, errSystem }

// callC is never reached, since no library loads.
func callC(uintptr, []uintptr) uintptr { panic(errSystem) }
