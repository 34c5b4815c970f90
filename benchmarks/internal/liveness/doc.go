// Package liveness tells a scheduler that has lost an op from one that is slow, at a cost that a benchmark can bear.
// A [Counter] counts ops with no cache line that the workers share, and [Stalls] watches such counts from the side.
package liveness
