package benchmarks

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// withOverhead is the curve of a scheduler that adds the same time to each op.
func withOverhead(workload, scheduler string, overhead time.Duration) Curve {
	c := Curve{Workload: workload, Scheduler: scheduler, Workers: 2}
	for _, length := range grain.Lengths() {
		c.Points = append(c.Points, CurvePoint{length, float64(length) / float64(length+overhead)})
	}
	return c
}

func TestACurveGivesItsMETGs(t *testing.T) {
	curve := withOverhead("", "", 700)
	for efficiency, want := range map[float64]float64{0.8: 2800, 0.5: 700, 0.01: 31} {
		metg, err := curve.METGAt(efficiency)
		require.NoError(t, err)
		require.InDelta(t, want, float64(metg), 1)
	}
	require.ErrorIs(t, errorOf(withOverhead("", "", time.Second).METGAt(0.5)), ErrNoMETG)
	require.ErrorIs(t, errorOf(Curve{}.METGAt(0.5)), ErrNoMETG)
	require.ErrorContains(t, errorOf(curve.METGAt(50)), "less than 1")
}

func TestMeasureCurveTriesEveryLengthInTheDefaultPool(t *testing.T) {
	s := Scheduler{"serial", func(w Workload, _ int) (Runner, error) {
		if w.Ops[0].length.work != nil && (len(w.Pools) > 0 || w.Ops[0].Pool != "") {
			return nil, errors.New("the workload has kept its pool")
		}
		return &scripted{ops: w.Ops, arrange: inOrder}, nil
	}}
	w := Workload{Name: "pooled", Ops: []Op{{Pool: "io"}, {}}, Pools: map[string]int{"io": 1}}
	curve, err := MeasureCurve(s, w, 1, Work{Imbalance: 1})
	require.NoError(t, err)

	var tried []time.Duration
	for _, p := range curve.Points {
		tried = append(tried, p.Length)
		require.Positive(t, p.Efficiency)
	}
	require.Equal(t, grain.Lengths(), tried)
	require.Equal(t, Curve{Workload: "pooled", Scheduler: "serial", Workers: 1, Points: curve.Points}, curve)
	require.Equal(t, "io", w.Ops[0].Pool, "the original stays as it was")
}

// The chart is a module of its own, and its tests draw the same file.
func TestCurvesAreWrittenAsTheChartReadsThem(t *testing.T) {
	var table strings.Builder
	require.NoError(t, WriteCurves(&table,
		withOverhead("fft", "quick", 200), withOverhead("fft", `a<b, "c"`, 3000), withOverhead("tree", "quick", 500)))
	stored, err := os.ReadFile("chart/testdata/curves.csv")
	if os.IsNotExist(err) {
		t.Skip("a copy of this module alone has no nested modules")
	}
	require.NoError(t, err)
	require.Equal(t, strings.ReplaceAll(string(stored), "\r\n", "\n"), table.String())
}
