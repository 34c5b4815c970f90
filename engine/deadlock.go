package engine

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// waitsForItself tells whether a wait inside an op can end only after that op. known is false if the engine is too
// busy to look.
//
// A goroutine that an op has started may wait for the op with the op's context, so the context alone proves nothing:
// the op must be running on this very goroutine.
func (e *Engine) waitsForItself(b *blockage) (deadlock, known bool) {
	var held []uint64
	if w := b.from.worker; w != nil && w.goroutine.Load() == goroutineID() {
		held = append(held, w.current)
	}
	for do, depth := b.from.do, inDo(); do != nil && depth > 0; do, depth = do.outer, depth-1 {
		held = append(held, do.seq)
	}
	if len(held) == 0 {
		return false, true
	}
	known = e.withSnapshot(func(s *snapshot) {
		needed := s.needed(b.awaited)
		deadlock = slices.ContainsFunc(held, func(seq uint64) bool {
			i, ok := s.find(seq)
			return ok && needed[i]
		})
	})
	return deadlock, known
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
