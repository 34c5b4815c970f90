//go:build unix

package benchmarks

import (
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
)

// microsecondsUsedInASecond sleeps for a second, and returns the processor time that the process has used meanwhile.
func microsecondsUsedInASecond(b *testing.B) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	time.Sleep(time.Second)
	return float64((used() - before).Microseconds())
}

// BenchmarkIdle gives the processor time that the process uses in a second while an engine has nothing to do.
func BenchmarkIdle(b *testing.B) {
	onEngine(b, engine.Config{Workers: 64}, func(e *engine.Engine) {
		pushRound(e, 10_000, empty)
		require.NoError(b, e.WaitAll(ctx))
		time.Sleep(100 * time.Millisecond)
		b.ReportMetric(microsecondsUsedInASecond(b), "cpu-µs/s")
	})
	b.ReportMetric(0, "ns/op")
}

// BenchmarkWaitIdle gives the processor time that the process uses in a second while 10 and 10,000 ops wait, inside
// their bodies, for one held variable.
func BenchmarkWaitIdle(b *testing.B) {
	reportScaling(b, "cpu-µs/s", 10, 10_000, func(blocked int) (used float64) {
		withEngine(b, engine.Config{}, func(e *engine.Engine) {
			_, release := blockWaits(e, byVariable, blocked)
			defer release()
			debug.FreeOSMemory()        // Otherwise the runtime does this in the background, during the second that counts.
			time.Sleep(2 * time.Second) // The last waits to arrive are checked for cycles only after the detector has rested.
			used = microsecondsUsedInASecond(b)
		})
		return used
	})
}
