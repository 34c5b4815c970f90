//go:build (!amd64 && !arm64) || purego

package cpu

import "time"

var firstTick = time.Now()

// Ticks is the system's monotonic clock here.
func Ticks() uint64 { return uint64(time.Since(firstTick)) }
