// Package cpu has the processor hints that spin loops, record pools and long copies need.
package cpu

// LineSize is the size of a cache line on the processors that the padding is tuned for.
const LineSize = 64

// Pad keeps the fields before it and the fields after it on different cache lines.
type Pad [LineSize]byte
