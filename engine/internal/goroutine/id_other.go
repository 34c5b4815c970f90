//go:build (!amd64 && !arm64) || purego

package goroutine

import (
	"fmt"
	"runtime"
)

// Current returns the caller's ID. With no assembly, the only source is the number that heads its stack trace.
func Current() (id ID) {
	var header [64]byte
	if _, err := fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &id); err != nil {
		panic(fmt.Errorf("varflow cannot tell goroutines apart: %w", err))
	}
	return id
}
