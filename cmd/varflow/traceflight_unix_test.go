//go:build unix

package main

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func traceOf(subcommand string, paths ...string) (string, error) {
	var output strings.Builder
	root := newRoot()
	root.SetOut(&output)
	root.SetArgs(append([]string{"trace", subcommand}, paths...))
	err := root.Execute()
	return output.String(), err
}

// awaitReport waits until the records in a folder tell all of some things. Other processes write them, so there is no event.
func awaitReport(t *testing.T, folder string, parts ...string) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		report, err := traceOf("flight", folder)
		require.NoError(t, err)
		for _, part := range parts {
			require.Contains(t, report, part)
		}
	}, 20*time.Second, 10*time.Millisecond)
}

func TestFlightRecordsOfRanksThatExitAtTheirFirstError(t *testing.T) {
	const lost = "There is no record from rank 1.\n"
	for name, parts := range map[string][]string{
		"session/shape": {`"weights" of step 3 in the session: another shape`, "rank 1: allreduce (sum) of float32[5]"},
		"session/step":  {"another step", "rank 1: step 4"},
		"session/input": {"a failed input", "bad batch"},
		"session/kill":  {lost, "no divergence"},
		"store/shape":   {"a failed input", "not float32[5]"},
		"store/kill":    {lost, "no divergence"},
		"group/shape":   {"call 8 in the job's group: another shape"},
		"group/kill":    {lost, "no divergence"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			layer, fault, _ := strings.Cut(name, "/")
			env := []string{flight.Variable + "=" + folder}
			_, status := varflow(t, env, "run", "-n", "3", "--grace", "20s", ranktest.Self(t), faultyRankArgument, layer, fault).Finish()
			require.NotZero(t, status)
			report, err := traceOf("flight", folder)
			require.NoError(t, err)
			for _, part := range append(parts, "Look at rank 1") {
				require.Contains(t, report, part)
			}
		})
	}
}

func TestIdleRanksWriteTheirFlightRecordsWhenOneDies(t *testing.T) {
	folder, address := t.TempDir(), ranktest.FreeAddress(t)
	var ranks [3]*ranktest.Process
	for rank := range ranks {
		env := ranktest.Place(rank, len(ranks), address, flight.Variable+"="+folder)
		ranks[rank] = varflow(t, env, faultyRankArgument, "session", "kill while idle")
	}
	awaitReport(t, folder, "There is no record from rank 1.\n", "no divergence", "Look at rank 1")
	for _, rank := range ranks {
		_ = rank.Kill() // Rank 1 is dead already, and another may have exited on hearing of that.
		rank.Finish()
	}
}

func TestFlightRecordsOfAJobThatHangs(t *testing.T) {
	for name, parts := range map[string][]string{
		"session/skip":  {`"bias" of step 3 in the session: a skipped call`, `rank 1 waits for ranks 0, 2: "weights" of step 4`},
		"session/order": {`rank 1: did not make it, and went on to "bias" of step 3`},
		"session/stop":  {"There is no record from rank 1.", `ranks 0, 2 wait for rank 1: "weights" of step 3`},
		"store/stop":    {`rank 0 waits for rank 1: "push weights" of step 3`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			folder, address := t.TempDir(), ranktest.FreeAddress(t)
			layer, fault, _ := strings.Cut(name, "/")
			var ranks [3]*ranktest.Process
			for rank := range ranks {
				env := ranktest.Place(rank, len(ranks), address, flight.Variable+"="+folder, "HOROVOD_STALL_CHECK_TIME_SECONDS=0.3")
				ranks[rank] = varflow(t, env, faultyRankArgument, layer, fault)
			}
			if fault == "stop" {
				ranks[1].Expect("ready to be stopped")
				require.NoError(t, ranks[1].Signal(syscall.SIGSTOP))
			}
			parts = append(parts, "Look at rank 1")
			awaitReport(t, folder, parts...)

			// Whichever rank the user then kills, the stall remains the trouble.
			require.NoError(t, ranks[2].Kill())
			ranks[2].Finish()
			require.NoError(t, ranks[1].Kill())
			ranks[1].Finish()
			ranks[0].Finish()
			awaitReport(t, folder, parts...)
		})
	}
}

func TestAJobThatEndsInOrderLeavesNoFlightRecords(t *testing.T) {
	for layer, backend := range map[string]string{"session": "tcp", "store": "shm", "group": "tcp"} {
		t.Run(layer, func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			env := []string{flight.Variable + "=" + folder}
			varflow(t, env, "run", "-n", "3", "--backend", backend, ranktest.Self(t), faultyRankArgument, layer, "none").Succeed()
			report, err := traceOf("flight", folder)
			require.ErrorContains(t, err, "no flight records", report)
		})
	}
}

func TestTraceTellsARecordFromATimeline(t *testing.T) {
	_, err := traceOf("summary", filepath.Join("..", "..", "internal", "comm", "flight", "testdata", "v1.json"))
	require.ErrorContains(t, err, "use varflow trace flight")
	_, err = traceOf("flight", filepath.Join("..", "..", "engine", "trace", "testdata", "v1.json"))
	require.ErrorContains(t, err, "use varflow trace summary")
}
