//go:build !linux

package spin

// yieldCore does nothing here, since only Linux has a back end whose processes poll each other's memory.
func yieldCore() {}
