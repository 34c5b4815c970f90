//go:build unix

package benchmarks

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
)

// BenchmarkIdle gives the processor time that the process uses in a second while an engine has nothing to do.
func BenchmarkIdle(b *testing.B) {
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	onEngine(b, engine.Config{Workers: 64}, func(e *engine.Engine) {
		pushRound(e, 10_000, empty)
		require.NoError(b, e.WaitAll(ctx))
		time.Sleep(100 * time.Millisecond)
		before := used()
		time.Sleep(time.Second)
		b.ReportMetric(float64((used() - before).Microseconds()), "cpu-µs/s")
	})
	b.ReportMetric(0, "ns/op")
}
