package benchmarks

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

const mebibyte = 1 << 20

// liveHeap returns the bytes that a garbage collection leaves.
func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// memoryOfCancelledPushes makes n pushes with a cancelled context, which MaxPending does not stop, behind a held
// variable. It returns the MiB that they take meanwhile, and the MiB that the open engine keeps once they have ended
// and it has been idle.
func memoryOfCancelledPushes(tb testing.TB, n int, idle time.Duration) (held, kept float64) {
	withEngine(tb, engine.Config{}, func(e *engine.Engine) {
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		v := vars.New("held")
		release := hold(ctx, e, v)
		before := liveHeap()
		for range n {
			e.Push(cancelled, empty, vars.Write(v))
		}
		held = (liveHeap() - before) / mebibyte
		release()
		require.ErrorIs(tb, e.WaitAll(ctx), context.Canceled)
		time.Sleep(idle)
		kept = (liveHeap() - before) / mebibyte
		runtime.KeepAlive(v)
	})
	return held, kept
}

// BenchmarkCancelledPushes gives the memory that stays two idle seconds after a million cancelled pushes have ended.
func BenchmarkCancelledPushes(b *testing.B) {
	var held, kept float64
	for b.Loop() {
		held, kept = memoryOfCancelledPushes(b, scaled(1_000_000), 2*time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(held, "held-MiB")
	b.ReportMetric(kept, "kept-MiB")
	b.ReportMetric(kept/held, "kept/held")
}

const produceTime = 20 * time.Microsecond

// peakTemporaries runs n rounds that each produce a temporary of 1 MiB, add it to a sum and free it, and returns the
// most that were live at once. They are counted and not allocated, so a high peak does not exhaust the machine.
func peakTemporaries(tb testing.TB, budget int64, addTime time.Duration, n int) int {
	var mu sync.Mutex
	var live, peak int
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		live += change
		peak = max(peak, live)
	}
	step := grain.StepTime()
	produce := ops.Op{Name: "produce", Bytes: mebibyte, Run: func(context.Context) error {
		count(1)
		grain.Spin(int(float64(produceTime) / step))
		return nil
	}}
	add := ops.Op{Name: "add", Run: func(context.Context) error {
		grain.Spin(int(float64(addTime) / step))
		return nil
	}}
	withEngine(tb, engine.Config{MaxPendingBytes: budget}, func(e *engine.Engine) {
		sum := vars.New("sum")
		for range n {
			temporary := vars.New("temporary")
			e.Push(ctx, produce, vars.Overwrite(temporary))
			e.Push(ctx, add, vars.Read(temporary), vars.Write(sum))
			e.Free(ctx, temporary, func() { count(-1) })
		}
	})
	require.Zero(tb, live)
	return peak
}

// BenchmarkTemporaries gives the peak number of live temporaries in loops of 1,000 and 10,000 rounds, with no budget and
// with one of 16 MiB. Where adding is slower than producing, an idle worker can run ahead of the sum.
func BenchmarkTemporaries(b *testing.B) {
	for _, budget := range []struct {
		name  string
		bytes int64
	}{{"none", 0}, {"16MiB", 16 * mebibyte}} {
		for _, add := range []struct {
			name string
			time time.Duration
		}{{"faster", produceTime / 2}, {"slower", produceTime * 2}} {
			b.Run(fmt.Sprintf("budget=%s/add=%s", budget.name, add.name), func(b *testing.B) {
				reportScaling(b, "live", 1000, 10_000, func(n int) float64 {
					return float64(peakTemporaries(b, budget.bytes, add.time, n))
				})
			})
		}
	}
}
