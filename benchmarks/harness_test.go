package benchmarks

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEverySchedulerKeepsTheOrder(t *testing.T) {
	for _, s := range Schedulers() {
		for _, w := range Standard() {
			require.NoError(t, CheckOrder(s, w, 3, 2000), s.Name)
		}
	}
}

// backwards runs its ops in the reverse of their order.
type backwards struct {
	ops    []Op
	pushed []int
}

func (b *backwards) Push(op int)  { b.pushed = append(b.pushed, op) }
func (b *backwards) Close() error { return nil }
func (b *backwards) Wait() error {
	for _, op := range slices.Backward(b.pushed) {
		b.ops[op].Run()
	}
	return nil
}

func TestCheckOrderCanFail(t *testing.T) {
	s := Scheduler{"backwards", func(w Workload, _ int) (Runner, error) { return &backwards{ops: w.Ops}, nil }}
	require.ErrorContains(t, CheckOrder(s, Fan(), 1, 3), `op 1 of workload "fan" ran out of order`)
}

func TestCheckOrderSeesAnOpThatRunsTwice(t *testing.T) {
	s := Scheduler{"twice", func(w Workload, _ int) (Runner, error) { return &backwards{ops: w.Ops, pushed: []int{0}}, nil }}
	require.ErrorContains(t, CheckOrder(s, Chain(), 1, 1), "ran more often than it was pushed")
}

func TestMeasureRunsEveryOp(t *testing.T) {
	var ran atomic.Int64
	var garbage atomic.Pointer[[64]byte]
	result, err := Measure(GoroutinePerOp(), Stencil().Doing(func() {
		ran.Add(1)
		garbage.Store(new([64]byte))
	}), 2, 1000)
	require.NoError(t, err)
	require.EqualValues(t, 2000, ran.Load())
	require.GreaterOrEqual(t, result.AllocsPerOp, 1.0)

	_, err = Measure(GoroutinePerOp(), Workload{Ops: []Op{{Reads: []int{1}, Writes: []int{1}}}}, 2, 1)
	require.ErrorContains(t, err, "names one twice")
}

func TestSearchFindsWhereTheOverheadIsAFifth(t *testing.T) {
	efficiency := func(d time.Duration) (float64, error) { return float64(d) / float64(d+700), nil }
	metg, err := grain.SearchAt(grain.Efficiency, efficiency)
	require.NoError(t, err)
	require.InDelta(t, 2800, float64(metg), 1)
}

func TestCompareWritesATable(t *testing.T) {
	var table strings.Builder
	require.NoError(t, Compare(&table, Stencil(), 1, 100, Engine(engine.Config{})))
	require.Regexp(t, `^ *stencil +ns/op +allocs/op +wake p50 +wake p99 +METG 80% +METG 50%\n *varflow +\d+ +[\d.]+ +\S+s +\S+s +\S+ +\S+\n$`, table.String())
}

func ExampleMeasure() {
	diamond := Workload{Name: "diamond", Ops: []Op{
		{Writes: []int{0}},
		{Reads: []int{0}, Writes: []int{1}},
		{Reads: []int{0}, Writes: []int{2}},
		{Reads: []int{1, 2}},
	}}
	for _, s := range Schedulers() {
		_, err := Measure(s, diamond, 2, 1000)
		fmt.Println(s.Name, err)
	}
	// Output:
	// varflow <nil>
	// goroutines <nil>
	// channels <nil>
	// conc <nil>
}
