package benchmarks

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// scaled returns n, or a hundredth of it under -short, which only shows that a benchmark works.
func scaled(n int) int {
	if testing.Short() {
		return max(n/100, 1)
	}
	return n
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// reportScaling measures a cost at two sizes in turn, and reports both medians and their ratio. A ratio near 1 says
// that the cost does not depend on the size.
func reportScaling(b *testing.B, unit string, few, many int, cost func(size int) float64) {
	few, many = scaled(few), scaled(many)
	var withFew, withMany []float64
	for b.Loop() {
		withFew = append(withFew, cost(few))
		withMany = append(withMany, cost(many))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(withFew), fmt.Sprintf("%s@%d", unit, few))
	b.ReportMetric(median(withMany), fmt.Sprintf("%s@%d", unit, many))
	b.ReportMetric(median(withMany)/median(withFew), "many/few")
}

// withEngine calls use with a new engine, and closes that.
func withEngine(tb testing.TB, cfg engine.Config, use func(e *engine.Engine)) {
	e, err := engine.New(cfg)
	require.NoError(tb, err)
	use(e)
	require.NoError(tb, e.Close(ctx))
}

// nsForEach times work that does n things, after collecting the garbage of what came before.
func nsForEach(tb testing.TB, n int, work func() error) float64 {
	runtime.GC()
	start := time.Now()
	err := work()
	elapsed := time.Since(start)
	require.NoError(tb, err)
	return float64(elapsed) / float64(n)
}

// hold starts an op that writes v and takes no worker. The op ends when release is called.
func hold(ctx context.Context, e *engine.Engine, v *vars.Var) (release func()) {
	started := make(chan callback.Done, 1)
	e.Push(ctx, ops.Op{Name: "hold", Async: func(_ context.Context, done callback.Done) { started <- done }}, vars.Write(v))
	done := <-started
	return func() { done(nil) }
}

func TestScalingBenchmarksWorkWhenSmall(t *testing.T) {
	for _, kind := range waitKinds {
		require.Positive(t, costAmongWaits(t, kind, endWaits, 5, 10, 0))
		require.Positive(t, costAmongWaits(t, kind, giveUpWaits, 5, 10, 0))
		require.Positive(t, costOfLevel(t, kind, engine.Parallel, 10))
		require.Positive(t, costOfLevel(t, kind, engine.Serial, 10))
	}
	for _, use := range scopeUses {
		require.Positive(t, costInScopes(t, use, 5, 10))
	}
	held, _ := memoryOfCancelledPushes(t, 10_000, 0)
	require.Positive(t, held)
	require.Positive(t, peakTemporaries(t, 16*mebibyte, time.Microsecond, 20))
}
