package leaks

import (
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.uber.org/goleak"
)

// lastGoroutineTime is how long goroutines get to end.
const lastGoroutineTime = 3 * time.Second

// PauseCollector stops garbage collection until resume is called, because a collection would close a leaked file. The
// collector still runs if the process nears 2 GiB.
func PauseCollector() (resume func()) {
	percent := debug.SetGCPercent(-1)
	limit := debug.SetMemoryLimit(2 << 30)
	return func() {
		debug.SetMemoryLimit(limit)
		debug.SetGCPercent(percent)
	}
}

// Baseline is what the process had before the code under test ran.
type Baseline struct {
	goroutines  goleak.Option
	descriptors int
}

// TakeBaseline notes what the process has now. Only the code under test may start goroutines or open files from then on.
func TakeBaseline() Baseline {
	// The first pipe starts the network poller, whose descriptors stay.
	if r, w, err := os.Pipe(); err == nil {
		_, _ = r.Close(), w.Close()
	}
	return Baseline{goroutines: goleak.IgnoreCurrent(), descriptors: countDescriptors()}
}

// Find returns an error if a new goroutine does not end within 3 seconds or, on Linux, if more descriptors are open.
func (b Baseline) Find() error {
	leak := goleak.Find(b.goroutines)
	for start := time.Now(); leak != nil && time.Since(start) < lastGoroutineTime; {
		leak = goleak.Find(b.goroutines)
	}
	if leak != nil {
		return leak
	}
	if more := countDescriptors() - b.descriptors; more > 0 {
		return fmt.Errorf("%d more descriptors are open", more)
	}
	return nil
}

// countDescriptors returns 0 on a system other than Linux.
func countDescriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}
