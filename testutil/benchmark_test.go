package testutil_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
)

// BenchmarkScenario is a user's benchmark, which the tests of this file run in a new process.
func BenchmarkScenario(b *testing.B) {
	if *scenarioFlag == "" {
		b.Skip("tests run this one")
	}
	for _, p := range benchmarkScenarios[*scenarioFlag] {
		p.Sizes = []int{2, 3}
		testutil.BenchmarkBackend(b, p)
	}
}

var benchmarkScenarios = map[string][]testutil.Plugin{
	"goroutines":              {{Open: tcp.Open}},
	"once":                    {{Open: openOnce, Processes: true}},
	"wrong sum":               {{Open: withSum(func() float32 { return 0 }), Processes: true}},
	"wrong sum in goroutines": {{Open: withSum(func() float32 { return 0 })}},
	"panic":                   {{Open: withSum(func() float32 { panic("the plugin's bug") }), Processes: true}},
	"processors":              {{Open: withSum(fussySum), Processes: true}},
	"one rank fails to open":  {{Open: openOnlyRankZero, Processes: true}},
	"allocations":             {{Open: withSum(wastefulSum), Processes: true}},
	"library":                 {{Open: libraryOnly, Options: conformance.Options{OpenDevice: mocknccl.OpenDevice}}},
	"several calls": {
		{Open: tcp.Open},
		{Open: refusing("a"), Processes: true},
		{Open: refusing("b"), Processes: true},
	},
}

// libraryOnly opens the mock library over a host back end whose sums are wrong, so it passes only on device memory.
var libraryOnly = new(mocknccl.Plugin).Library().Factory(withSum(func() float32 { return 0 }))

var openedBefore atomic.Bool

// openOnce is a library that can start only once in a process.
func openOnce(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if openedBefore.Swap(true) {
		return nil, errors.New("opened twice")
	}
	return tcp.Open(ctx, job)
}

func openOnlyRankZero(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if job.Rank == 0 {
		<-ctx.Done()
	}
	return nil, errors.New("no such device")
}

// ownAllReduce gives each element of a sum the value that a function returns.
type ownAllReduce struct {
	backend.Backend
	sum func() float32
}

func (o ownAllReduce) AllReduce(_ context.Context, dst, _ tensor.Buffer, _ backend.ReduceOp) error {
	kernel.Fill(dst, float64(o.sum()))
	return nil
}

func withSum(sum func() float32) backend.Factory {
	return func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		b, err := tcp.Open(ctx, job)
		return ownAllReduce{b, sum}, err
	}
}

var wasted []byte

func wastefulSum() float32 {
	wasted = make([]byte, 1e6)
	return 2
}

func fussySum() float32 {
	if runtime.GOMAXPROCS(0) == 7 {
		panic("7 processors")
	}
	return 2
}

// benchmarkArgs picks the two smallest messages, also in a later call, whose names end as in "#01".
func benchmarkArgs(ranks string, more ...string) []string {
	return append([]string{"-test.run=^$", "-test.bench=^BenchmarkScenario$/ranks=" + ranks + "/bytes=(8|1024)($|#)", "-test.benchtime=3x"}, more...)
}

func runBenchmark(t *testing.T, scenario, ranks string, args ...string) (output string, passed bool) {
	out, err := scenarioCommand(t, scenario, benchmarkArgs(ranks, args...)...).CombinedOutput()
	return string(out), err == nil
}

func TestABenchmarkHasARowForEachSizeAndCount(t *testing.T) {
	for _, scenario := range []string{"goroutines", "once", "library"} {
		output, passed := runBenchmark(t, scenario, "[23]", "-test.count=2")
		assert.True(t, passed, output)
		assert.Equal(t, 8, strings.Count(output, "ns/op"), output)
		assert.Regexp(t, `(?m)^BenchmarkScenario/ranks=3/bytes=1024(-\d+)? +\t +3\t +[\d.]+ ns/op\t +[\d.]+ MB/s$`, output)
	}
}

func TestABenchmarkCountsTheAllocationsOfItsProcesses(t *testing.T) {
	output, _ := runBenchmark(t, "allocations", "2", "-test.benchmem")
	assert.Regexp(t, ` 2\d{6} B/op`, output)
}

func TestABenchmarkShowsWhyItFails(t *testing.T) {
	for scenario, want := range map[string]string{
		"wrong sum":               "a wrong sum: element 0 of 2 is 0",
		"wrong sum in goroutines": "a wrong sum: element 0 of 2 is 0",
		"panic":                   "the plugin's bug",
		"processors":              "7 processors",
		"one rank fails to open":  "rank 1 of 2 .*opening the plugin: no such device",
		"several calls":           "ns/op.*<a>.*<b>",
	} {
		output, passed := runBenchmark(t, scenario, "2", "-test.cpu=3,7,3")
		assert.False(t, passed, scenario)
		assert.Regexp(t, "(?s)"+want, output, scenario)
	}
}

// launchBenchmark returns the output and the status of each of two ranks.
func launchBenchmark(t *testing.T, scenario string, args ...string) (outputs [2]string, statuses [2]int) {
	address := ranktest.FreeAddress(t)
	var ranks []*ranktest.Process
	for rank := range outputs {
		command := append([]string{ranktest.Self(t), "-scenario", scenario}, benchmarkArgs("2", args...)...)
		ranks = append(ranks, ranktest.Start(t, "benchmark", ranktest.Place(rank, 2, address, "GORACE=atexit_sleep_ms=0"), command...))
	}
	for rank, process := range ranks {
		outputs[rank], statuses[rank] = process.Finish()
	}
	return outputs, statuses
}

func TestUnderALauncherRankZeroReportsABenchmark(t *testing.T) {
	// With a time in place of a count, each rank's testing package would choose another b.N.
	outputs, statuses := launchBenchmark(t, "once", "-test.benchtime=5ms", "-test.count=2")
	require.Zero(t, statuses, outputs)
	assert.Equal(t, 4, strings.Count(outputs[0], "ns/op"), outputs[0])
	assert.NotContains(t, outputs[1], "ns/op")

	outputs, statuses = launchBenchmark(t, "wrong sum")
	assert.Equal(t, [2]int{1, 1}, statuses)
	assert.Contains(t, outputs[0]+outputs[1], "a wrong sum")
}

func TestABenchmarkUnderMPI(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector cannot see into MPI")
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		output := ranktest.Start(t, "benchmark", nil, mpirun(2, benchmarkArgs("2", "-scenario", "once")...)...).Succeed()
		assert.Equal(t, 2, strings.Count(output, "ns/op"), output)
	})
}
