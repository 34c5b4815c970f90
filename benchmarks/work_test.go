package benchmarks

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
)

func lengths(w Workload) (all []time.Duration) {
	for _, op := range w.Ops {
		all = append(all, op.length.onWorker)
	}
	return all
}

func TestUnevenOpsKeepTheirMean(t *testing.T) {
	w := Nearest(4, 2, 3)
	require.Equal(t, slices.Repeat([]time.Duration{800}, 8), lengths(w.WithWork(800, Work{})))

	uneven := lengths(w.WithWork(800, Work{Imbalance: 2}))
	require.ElementsMatch(t, []time.Duration{100, 300, 500, 700, 900, 1100, 1300, 1500}, uneven)
	require.False(t, slices.IsSorted(uneven))
	require.Equal(t, uneven, lengths(w.WithWork(800, Work{Imbalance: 2})))
	require.Nil(t, w.Ops[0].Run, "the original stays as it was")
}

func TestEveryKindOfWorkRunsOnOpsThatOverlap(t *testing.T) {
	for _, work := range []Work{{}, {Imbalance: 1}, {WorkingSetBytes: 1}, {WorkingSetBytes: 1 << 16, Imbalance: 2}} {
		require.NoError(t, errorOf(Measure(Engine(engine.Config{}), Fan().WithWork(time.Microsecond, work), 2, 200)))
	}
}

func TestWrongWorkFails(t *testing.T) {
	for want, work := range map[string]Work{
		"working set of -1": {WorkingSetBytes: -1},
		"want 0 to 4 GiB":   {WorkingSetBytes: math.MaxInt},
		"imbalance of 2.1":  {Imbalance: 2.1},
		"imbalance of NaN":  {Imbalance: math.NaN()},
	} {
		require.ErrorContains(t, Chain().WithWork(1, work).check(), want)
		require.ErrorContains(t, errorOf(MeasureCurve(ChannelPool(), Chain(), 1, work)), want)
	}
	require.ErrorContains(t, Chain().WithWork(-1, Work{}).check(), "ops of -1ns")
}
