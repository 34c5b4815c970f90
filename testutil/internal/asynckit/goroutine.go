package asynckit

import (
	"regexp"
	"runtime"
	"strings"
)

// goroutineID is how the stack of a goroutine begins, as in "goroutine 7 ".
type goroutineID string

var stackHeading = regexp.MustCompile(`^goroutine \d+ `)

func currentGoroutine() goroutineID {
	buffer := make([]byte, 64)
	return goroutineID(stackHeading.Find(buffer[:runtime.Stack(buffer, false)]))
}

func allStacks() string {
	for size := 64 << 10; ; size *= 2 {
		buffer := make([]byte, size)
		if n := runtime.Stack(buffer, true); n < size {
			return string(buffer[:n])
		}
	}
}

// stack returns "" if the goroutine has ended.
func (id goroutineID) stack() string {
	for stack := range strings.SplitSeq(allStacks(), "\n\n") {
		if strings.HasPrefix(stack, string(id)) {
			return stack
		}
	}
	return ""
}

// lockWait matches the state of a goroutine that waits for a mutex, or for room in a channel that may serve as one.
var lockWait = regexp.MustCompile(`^.*\[(sync\.(RW)?Mutex|chan send)`)

func (id goroutineID) waitsForLock() bool { return lockWait.MatchString(id.stack()) }
