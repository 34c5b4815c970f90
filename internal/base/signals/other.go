//go:build !linux && !darwin

package signals

// Keep only runs fn here.
func Keep(fn func() error) error { return fn() }

// KeepForKernels only runs fn here.
func KeepForKernels(fn func() error) error { return fn() }
