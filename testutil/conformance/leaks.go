package conformance

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.uber.org/goleak"
)

// lastGoroutineTime is how long the goroutines of closed groups get to end.
const lastGoroutineTime = 3 * time.Second

// withoutLeaks runs fn, and if it succeeds requires that it has left no goroutine, and on Linux no descriptor and no
// shared memory.
func (c Case) withoutLeaks(opts Options, fn func() error) error {
	if r, w, err := os.Pipe(); err == nil { // This starts the network poller, whose descriptors stay.
		_, _ = r.Close(), w.Close()
	}
	if !c.has(bulky) {
		defer debug.SetGCPercent(debug.SetGCPercent(-1)) // A collection would close a leaked file.
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	}
	running, open, mapped := goleak.IgnoreCurrent(), descriptors(), sharedMappings()
	if err := fn(); err != nil {
		return err
	}

	leak := goleak.Find(running)
	for start := time.Now(); leak != nil && time.Since(start) < lastGoroutineTime; {
		leak = goleak.Find(running)
	}
	if more := descriptors() - open; leak == nil && more > 0 {
		leak = fmt.Errorf("%d more descriptors are open", more)
	}
	if more := sharedMappings() - mapped; leak == nil && more > 0 {
		leak = fmt.Errorf("%d more regions of shared memory are mapped", more)
	}
	if leak != nil {
		return &Violation{Case: c.Name, Rule: ruleNoLeak, Rank: -1, Input: "after closing", Detail: leak.Error(), Seed: opts.Seed}
	}
	return nil
}

func descriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func sharedMappings() int {
	mappings, _ := os.ReadFile("/proc/self/maps")
	return bytes.Count(mappings, []byte(" rw-s "))
}
