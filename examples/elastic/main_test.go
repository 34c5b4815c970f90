package main

import (
	"context"
	"io"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/examples/internal/mnisttest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		goleak.VerifyTestMain(m)
	}
	os.Exit(exitStatus(os.Args[1:], io.MultiWriter(os.Stdout, observer(os.Getenv(observerVariable)))))
}

const learned = "test accuracy 100.00%"

// smallJob has three steps in an epoch. The last has two images, so a third rank's share of it is empty.
func smallJob(t *testing.T) []string {
	return []string{"-data", mnisttest.Stripes(t, 2*batchSize+2), "-epochs", "6"}
}

// runAlone runs the program in this process, and interrupts it when it prints a line that begins with stopAt, if any.
func runAlone(t *testing.T, stopAt string, args ...string) []string {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var lines []string
	require.NoError(t, run(ctx, args, log.New(writerFunc(func(text string) {
		lines = append(lines, strings.Split(strings.TrimSpace(text), "\n")...)
		if stopAt != "" && strings.HasPrefix(text, stopAt) {
			interrupt()
		}
	}), "", 0)))
	return lines
}

type writerFunc func(text string)

func (f writerFunc) Write(text []byte) (int, error) {
	f(string(text))
	return len(text), nil
}

func TestItTrainsAloneAndResumesFromACheckpoint(t *testing.T) {
	args := smallJob(t)
	lines := runAlone(t, "", args...)
	require.Len(t, lines, 1+6+2)
	require.Regexp(t, `^pid \d+ is rank 0 of 1 from step 0$`, lines[0])
	require.Regexp(t, `^weights sha256 [0-9a-f]{64}$`, lines[7])
	require.Equal(t, learned, lines[8])

	args = append(args, "-checkpoint", t.TempDir())
	stopped := runAlone(t, "epoch 3", args...)
	require.Contains(t, stopped[len(stopped)-1], "leaves the job")
	resumed := runAlone(t, "", args...)
	require.Regexp(t, `from step [6-8]$`, resumed[0])
	require.Equal(t, lines[7:], resumed[len(resumed)-2:])
}

func TestANewcomerToAFinishedJobEndsWell(t *testing.T) {
	t.Setenv("VARFLOW_RENDEZVOUS", t.TempDir())
	args := smallJob(t)
	require.Contains(t, runAlone(t, "", args...), learned)
	require.Regexp(t, `^pid \d+ comes too late: the job has finished$`, strings.Join(runAlone(t, "", args...), "\n"))
}

func TestItTrainsUnderMPI(t *testing.T) {
	t.Parallel()
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		output := ranktest.Start(t, "elastic", nil, mpirun(2, smallJob(t)...)...).Succeed()
		require.Contains(t, output, "is rank 1 of 2 from step 0")
		require.Contains(t, output, learned)
	})
}

func TestBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"-epochs is 0":                       {"-epochs", "0"},
		"want at most":                       append(smallJob(t), "-epochs", "9000000000000000000"),
		`unexpected argument "x"`:            {"x"},
		"train-images-idx3-ubyte is missing": {"-data", t.TempDir()},
	} {
		require.ErrorContains(t, run(t.Context(), args, log.New(io.Discard, "", 0)), want)
	}
}
