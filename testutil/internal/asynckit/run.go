package asynckit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"time"

	"go.uber.org/goleak"

	"github.com/varflow/varflow/ops"
)

// Failure is a broken rule.
type Failure struct {
	Rule string
	// Input is what the op was asked to do, and Detail what happened.
	Input, Detail string
}

// run is one run of a case.
type run struct {
	newOp func(data []byte, failure error) ops.Op
	// timeout bounds each wait for the op.
	timeout time.Duration
	// pattern is what the data of every call is made from.
	pattern []byte
	calls   []*call
}

const (
	dataSize = 4096
	// lingerTime is how long the ops are watched after the last done, for what a timer or a C thread may yet do. Their
	// goroutines are waited for in any case.
	lingerTime = 100 * time.Millisecond
)

// Run runs the case, and returns nil if the op has passed. Nothing else in the process may start goroutines or open files
// meanwhile. An op that hangs is left behind.
func (c Case) Run(ctx context.Context, newOp func(data []byte, failure error) ops.Op, seed uint64, timeout time.Duration) *Failure {
	r := &run{newOp: newOp, timeout: timeout, pattern: make([]byte, dataSize)}
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range r.pattern {
		r.pattern[i] = byte(random.Uint32())
	}

	// A collection would close a leaked file.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	running, open := goleak.IgnoreCurrent(), countDescriptors()
	if failure := c.check(r, ctx); failure != nil {
		return failure
	}
	time.Sleep(lingerTime)
	leak := findLeak(running, open)
	for _, call := range r.calls {
		if failure := call.checkAftermath(); failure != nil {
			return failure
		}
	}
	return leak
}

func findLeak(running goleak.Option, open int) *Failure {
	const input = "after the ops have ended"
	if err := goleak.Find(running); err != nil {
		return &Failure{ruleNoLeak, input, err.Error()}
	}
	if more := countDescriptors() - open; more > 0 {
		return &Failure{ruleNoLeak, input, fmt.Sprint(more, " more descriptors are open")}
	}
	return nil
}

// countDescriptors returns 0 on a system other than Linux.
func countDescriptors() int {
	// The first pipe starts the network poller, whose descriptors stay.
	if r, w, err := os.Pipe(); err == nil {
		_, _ = r.Close(), w.Close()
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}
