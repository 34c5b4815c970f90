package engine

import (
	"fmt"
	"runtime"
	"strings"
)

// waitsForItself tells whether a wait inside an op can end only after that op.
//
// A goroutine that an op has started may wait for the op with the op's context, so the context alone proves nothing:
// the op must be running on this very goroutine.
func (e *Engine) waitsForItself(b *blockage) bool {
	var held []uint64
	if w := b.from.worker; w != nil && w.goroutine.Load() == goroutineID() {
		held = append(held, w.current)
	}
	for do, depth := b.from.do, inDo(); do != nil && depth > 0; do, depth = do.outer, depth-1 {
		held = append(held, do.seq)
	}
	if len(held) == 0 {
		return false
	}
	s := e.snapshot()
	needed := s.needed(b.awaited)
	for _, seq := range held {
		if i, ok := s.find(seq); ok && needed[i] {
			return true
		}
	}
	return false
}

// goroutineID returns the number that stack traces give this goroutine, or 0 if they cannot be read.
func goroutineID() (id uint64) {
	var header [64]byte
	if _, err := fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &id); err != nil {
		return 0
	}
	return id
}

// inDo counts the calls of Do whose functions are running on this goroutine.
func inDo() (depth int) {
	var stack [256]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack[:])])
	for more := true; more; {
		var f runtime.Frame
		if f, more = frames.Next(); strings.HasSuffix(f.Function, "engine.(*Engine).runDo") {
			depth++
		}
	}
	return depth
}
