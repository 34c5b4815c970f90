package enginebench

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
)

func TestParseWorkers(t *testing.T) {
	workers, err := parseWorkers("8, 2-4,3,16384")
	require.NoError(t, err)
	require.Equal(t, []int{2, 3, 4, 8, 16384}, workers)
	for _, text := range []string{"", "0", "-1", "1,", "4-2", "1-", "1-2-3", "many", "16385", "1.5"} {
		_, err := parseWorkers(text)
		require.ErrorContains(t, err, "--workers has", text)
	}
	require.Equal(t, []int{1}, doublingUpTo(1))
	require.Equal(t, []int{1, 2, 4, 6}, doublingUpTo(6))
}

func FuzzParseWorkers(f *testing.F) {
	f.Add("1-4,8")
	f.Fuzz(func(t *testing.T, text string) {
		if workers, err := parseWorkers(text); err == nil {
			require.True(t, slices.IsSorted(workers))
			require.Positive(t, workers[0])
			require.LessOrEqual(t, slices.Max(workers), maxWorkers)
		}
	})
}

func TestEveryStandardWorkloadHasItsName(t *testing.T) {
	for _, w := range benchmarks.Standard() {
		require.Contains(t, standard, w.Name)
		require.Equal(t, w, standard[w.Name]())
	}
}

func TestMETGsComeFromTheCurves(t *testing.T) {
	b, err := Plan{
		Subjects: []string{"stencil"}, Schedulers: []string{"conc", "conc"}, Workers: "1-3", METG: true, Memory: "1M", Imbalance: 1,
		Given: func(flag string) bool { return flag == "workers" || flag == "memory" },
	}.Prepare()
	require.NoError(t, err)
	b.cores = 2
	b.measureCurve = func(_ benchmarks.Scheduler, _ benchmarks.Workload, workers int, work benchmarks.Work) (benchmarks.Curve, error) {
		require.Equal(t, benchmarks.Work{WorkingSetBytes: 1 << 20, Imbalance: 1}, work)
		efficiencies := map[int][2]float64{1: {0.6, 0.8}, 2: {0.1, 0.5}}[workers]
		return benchmarks.Curve{Points: []benchmarks.CurvePoint{
			{Length: time.Microsecond, Efficiency: efficiencies[0]}, {Length: 2 * time.Microsecond, Efficiency: efficiencies[1]},
		}}, nil
	}
	var out strings.Builder
	curves, err := b.Run(&out)
	require.NoError(t, err)
	require.Len(t, curves, 2)
	require.Equal(t, `# stencil: ops of each length, streaming through 1.0 MiB, with an imbalance of 1, on 2 cores
# METG is the shortest op with which that share of the workers' time goes to work.
# More workers than cores are not measured.
scheduler     workers   METG 50%   METG 80%
conc                1       <1µs        2µs
conc                2        2µs       none
conc                3          -          -
`, out.String())
}

func TestTheNotesSayWhenWaitsAreInferred(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	parent := engine.Event{ID: 1, Async: true, Pushed: at(0), Started: at(0), Returned: at(2), Ended: at(9)}
	child := engine.Event{ID: 2, Pushed: at(1), Started: at(2), Returned: at(9), Ended: at(9)}
	notes := func(events ...engine.Event) string {
		recorded := &trace.Trace{Events: events}
		w, err := benchmarks.FromTrace(recorded)
		require.NoError(t, err)
		return strings.Join(describe(recorded, w), "\n")
	}
	require.Contains(t, notes(parent, child), "inferred")
	require.NotContains(t, notes(parent), "inferred")
}
