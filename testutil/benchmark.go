package testutil

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/launcher"
)

// BenchmarkBackend times all-reduces of float32 on the plugin, as sub-benchmarks such as "ranks=2/bytes=1024". A wrong sum
// fails it. With OpenDevice the buffers are on each rank's device. For other collectives and dtypes, use package
// testutil/timing.
//
// The ranks are goroutines, or with Processes new processes that open the plugin once for each of Sizes. If the test binary
// has been started by a launcher, its processes are the ranks, and rank 0 reports. A process can join that job once, so
// pass -run '^$' and pick one benchmark. Across processes the time is that of the slowest rank, and allocations are
// those of all.
func BenchmarkBackend(b *testing.B, p Plugin) {
	p.prepare(b)
	var call callID
	if p.Processes {
		call = nextCall(b, &p)
	}
	if thisChild != nil {
		if call == thisChild.Call {
			serveTimedRuns(b.Context(), thisChild, &p)
		}
		return
	}
	if place, err := launcher.Detect(os.Getenv); err != nil || isLaunched(place) {
		benchmarkLaunched(b, &p)
		return
	}
	for _, size := range p.Sizes {
		if p.Processes {
			benchmarkChildren(b, call, size)
		} else {
			benchmarkGoroutines(b, &p, size)
		}
	}
}

// eachMessageSize runs the sub-benchmarks of a group. It stops at a failure, after which the group may be broken.
func eachMessageSize(parent *testing.B, size int, run func(b *testing.B, bytes int) error) {
	failed := false
	for _, bytes := range []int{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20} {
		parent.Run(fmt.Sprintf("ranks=%d/bytes=%d", size, bytes), func(b *testing.B) {
			if failed { // This is a repetition, for -count.
				b.SkipNow()
			}
			b.SetBytes(int64(bytes))
			if err := run(b, bytes); err != nil {
				failed = true
				b.Fatal(err)
			}
		})
		if failed {
			parent.Fail() // A failure in a repetition does not reach the parent by itself, and the exit status would be 0.
			return
		}
	}
}

func benchmarkGoroutines(b *testing.B, p *Plugin, size int) {
	eachMessageSize(b, size, func(b *testing.B, bytes int) error {
		return collective.RunLocal(b.Context(), size, func(ctx context.Context, control *collective.Group) (err error) {
			r, err := openTimedRank(ctx, p, backend.Job{Rank: control.Rank(), Size: size, Swap: backend.SwapThrough(control.Backend())})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, r.close(err)) }()
			if err := r.prepare(ctx, bytes); err != nil {
				return err
			}
			if r.g.Rank() == 0 {
				b.ResetTimer()
				defer b.StopTimer()
			}
			return r.repeat(ctx, b.N)
		})
	})
}

// timeOnProcesses has ranks that are processes make the b.N calls. Their figures replace those of b, which would include the
// way there and back. The timer of b still runs, since the testing package chooses b.N by it.
func timeOnProcesses(b *testing.B, bytes int, play func(timedRun) (timedRunResult, error)) error {
	request := timedRun{Bytes: bytes, Calls: b.N}
	if flag.Lookup("test.cpu").Value.String() != "" {
		request.Procs = runtime.GOMAXPROCS(0)
	}
	b.ResetTimer()
	result, err := play(request)
	if err != nil {
		return err
	}
	calls, nanoseconds := float64(b.N), float64(max(result.Elapsed, 1))
	b.ReportMetric(nanoseconds/calls, "ns/op")
	b.ReportMetric(1e3*float64(bytes)*calls/nanoseconds, "MB/s")
	b.ReportMetric(float64(result.AllocatedBytes)/calls, "B/op")
	b.ReportMetric(float64(result.Allocations)/calls, "allocs/op")
	return nil
}
