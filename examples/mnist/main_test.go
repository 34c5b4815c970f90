package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/examples/internal/mnistnet"
	"github.com/varflow/varflow/examples/internal/mnisttest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		goleak.VerifyTestMain(m)
	}
	main()
}

func output(t *testing.T, args ...string) []string {
	var out strings.Builder
	require.NoError(t, run(t.Context(), args, &out))
	return strings.Split(strings.TrimSpace(out.String()), "\n")
}

func TestTrainingIsRepeatable(t *testing.T) {
	args := []string{"-data", mnisttest.Stripes(t, 520), "-ranks", "3", "-epochs", "3"}
	lines := output(t, args...)
	require.Len(t, lines, 5)
	require.Regexp(t, `^weights sha256 [0-9a-f]{64}$`, lines[3])
	require.Equal(t, "test accuracy 100.00%", lines[4])
	require.Equal(t, lines, output(t, args...))
	require.Equal(t, lines[:3], output(t, append(args, "-ranks", "1")...)[:3], "the losses do not depend on the ranks")
}

func TestAFailedStepLeavesTheWeightsUntouched(t *testing.T) {
	// With a single batch, the only step fails, and the weights are those of the initialization.
	lines := output(t, "-data", mnisttest.Stripes(t, batchSize), "-ranks", "3", "-epochs", "1", "-fail-step", "0")
	for rank := range 3 {
		require.Contains(t, lines, fmt.Sprintf(`rank %d skips step 0: rank 2: op "load": the batch is unreadable`, rank))
	}
	e, err := engine.New(engine.Config{})
	require.NoError(t, err)
	defer e.Close(t.Context())
	net := mnistnet.New()
	net.Randomize(t.Context(), e)
	hash, err := net.Hash(t.Context(), e)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("weights sha256 %x", hash), lines[len(lines)-2])

	lines = output(t, "-data", mnisttest.Stripes(t, 520), "-epochs", "3", "-fail-step", "3")
	require.Len(t, lines, 2+3+2)
	require.Equal(t, "test accuracy 100.00%", lines[6])
}

func TestEveryBackEndGivesTheSameWeights(t *testing.T) {
	args := []string{"-data", mnisttest.Stripes(t, 300), "-epochs", "2", "-fail-step", "1"}
	lines := output(t, append(args, "-ranks", "3")...)
	hash := lines[len(lines)-2]
	for _, name := range slices.DeleteFunc([]string{"shm", "tcp"}, func(name string) bool { return !collective.Available(name) }) {
		address := ranktest.FreeAddress(t)
		var ranks []*ranktest.Process
		for r := range 3 {
			ranks = append(ranks, ranktest.Start(t, "mnist", ranktest.Place(r, 3, address, "VARFLOW_BACKEND="+name), append([]string{ranktest.Self(t)}, args...)...))
		}
		require.Contains(t, ranks[0].Succeed(), hash)
		require.Equal(t, "rank 1 skips step 1: rank 2: op \"load\": the batch is unreadable\n", ranks[1].Succeed())
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		require.Contains(t, ranktest.Start(t, "mnist", []string{"VARFLOW_RANK_ORDER=1"}, mpirun(3, args...)...).Succeed(), hash)
	})
}

func TestTheOnlyProcessOfALauncherRunsItsRanksAsGoroutines(t *testing.T) {
	args := []string{"-data", mnisttest.Stripes(t, 300), "-epochs", "1", "-ranks", "2", "-fail-step", "0"}
	t.Setenv("SLURM_PROCID", "0")
	t.Setenv("SLURM_NTASKS", "1")
	require.Contains(t, output(t, args...), `rank 0 skips step 0: rank 1: op "load": the batch is unreadable`)
}

func TestAKilledRunResumesToTheSameWeights(t *testing.T) {
	data := mnisttest.Stripes(t, 300)
	var hashes []string
	for _, sync := range []string{"horovod", "kvstore"} {
		args := []string{"-data", data, "-epochs", "12", "-sync", sync, "-fail-step", "3"}
		lines := output(t, args...)
		hashes = append(hashes, lines[len(lines)-2])

		args = append(args, "-checkpoint", t.TempDir())
		killed := ranktest.Start(t, "mnist", nil, append([]string{ranktest.Self(t)}, args...)...)
		killed.Expect("epoch 4")
		_ = killed.Kill() // it may have finished
		killed.Finish()
		lines = output(t, args...)
		require.Contains(t, lines[0], "resuming at step")
		hashes = append(hashes, lines[len(lines)-2])
	}
	require.Len(t, slices.Compact(hashes), 1, "%v", hashes)
}

func TestInterruptingOneRankStopsAllAtOneStep(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot send Ctrl-C on Windows")
	}
	dir, address := mnisttest.Stripes(t, 300), ranktest.FreeAddress(t)
	var ranks []*ranktest.Process
	for r := range 3 {
		ranks = append(ranks, ranktest.Start(t, "mnist", ranktest.Place(r, 3, address), ranktest.Self(t), "-data", dir, "-epochs", "1000000"))
	}
	ranks[0].Expect("epoch 2")
	require.NoError(t, ranks[2].Signal(os.Interrupt))
	step := strings.TrimPrefix(ranks[0].Expect("stops after"), "rank 0")
	require.Contains(t, ranks[0].Succeed(), "weights sha256")
	for r, rank := range ranks[1:] {
		require.Equal(t, fmt.Sprint("rank ", r+1, step, "\n"), rank.Succeed())
	}
}

func TestTrace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	lines := output(t, "-data", mnisttest.Stripes(t, batchSize), "-trace", path)
	require.Contains(t, strings.Join(lines, "\n"), "critical path")
	require.Contains(t, lines[len(lines)-1], "test accuracy")
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, json.Valid(file))
	require.Contains(t, string(file), `"allreduce grad hidden.weights"`)
}

func TestBadArguments(t *testing.T) {
	dir := mnisttest.Stripes(t, batchSize)
	for want, args := range map[string][]string{
		"-ranks is 0":                        {"-ranks", "0"},
		"-epochs is -1":                      {"-epochs", "-1"},
		`unexpected argument "x"`:            {"x"},
		"the last step is 3":                 {"-data", dir, "-fail-step", "4"},
		"fewer than one batch":               {"-data", mnisttest.Stripes(t, 10)},
		"train-images-idx3-ubyte is missing": {"-data", t.TempDir()},
	} {
		require.ErrorContains(t, run(t.Context(), args, io.Discard), want)
	}
}
