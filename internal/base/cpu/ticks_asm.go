//go:build (amd64 || arm64) && !purego

package cpu

// Ticks reads a counter that rises at a steady rate and is the same on all cores. It takes half the time of the
// system's clock, because it does not wait for the instructions before it. Its unit is unknown, so a caller compares it
// with that clock.
func Ticks() uint64
