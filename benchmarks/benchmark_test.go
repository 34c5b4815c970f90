package benchmarks

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBenchmarkTimesWholeRoundsAndReportsOneOp(t *testing.T) {
	benchtime := flag.Lookup("test.benchtime").Value
	defer func(old string) { require.NoError(t, benchtime.Set(old)) }(benchtime.String())
	require.NoError(t, benchtime.Set("1x"))

	ran := 0
	var garbage *[64]byte
	w := Independent().Doing(func() { ran, garbage = ran+1, new([64]byte) })
	result := testing.Benchmark(func(b *testing.B) { require.NoError(t, benchmarkRounds(b, arranging(inOrder), w, 0)) })
	require.NotNil(t, garbage)
	require.Equal(t, 2*len(w.Ops), ran, "a round to warm up, and one that is timed")
	require.EqualValues(t, 1, result.AllocsPerOp())

	ran = 0
	testing.Benchmark(func(b *testing.B) {
		Benchmark(b, w, 1, arranging(func([]int) []int { return nil }), arranging(inOrder))
	})
	require.Equal(t, 2*len(w.Ops), ran, "a scheduler that fails does not stop the next")
}

func TestBenchmarkNamesHaveOnlyTheirOwnKeys(t *testing.T) {
	require.Equal(t, "workload=fan/workers=4/scheduler=conc", benchmarkName(ConcPool(), Fan(), 4))
	require.Equal(t, "workload=a_b_1/scheduler=x_y", benchmarkName(Scheduler{Name: "x/y"}, Workload{Name: "a/b=1"}, 0))
}

const printWorkersVariable = "BENCHMARKS_TEST_PRINT_WORKERS"

func BenchmarkPrintWorkers(b *testing.B) {
	if os.Getenv(printWorkersVariable) == "" {
		b.Skip("a test runs this one")
	}
	s := Scheduler{"printing", func(w Workload, workers int) (Runner, error) {
		// Of the runners of one iteration, only the first has the ops unrolled, so this prints once for each.
		if len(w.Ops) > 1 {
			fmt.Printf("<%d>", workers)
		}
		return arranging(inOrder).Start(w, workers)
	}}
	Benchmark(b, Workload{Ops: []Op{{}}}, 0, s, s)
}

func TestASingleIterationHasTheWorkersOfItsLine(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^$", "-test.bench=PrintWorkers", "-test.cpu=1,3,8", "-test.benchtime=1x")
	cmd.Env = append(os.Environ(), printWorkersVariable+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, []string{"<1>", "<3>", "<8>", "<1>", "<3>", "<8>"}, regexp.MustCompile(`<\d+>`).FindAllString(string(output), -1))
}
