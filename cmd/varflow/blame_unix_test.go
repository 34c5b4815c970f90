//go:build unix

package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// slowWrapper has rank 1 exit after the others, even if its program has died first.
const slowWrapper = `dir=$1; shift; echo $$ >"$dir/$VARFLOW_RANK"; "$@"; status=$?
while [ "$VARFLOW_RANK" = 1 ] && { kill -0 $(cat "$dir/0") || kill -0 $(cat "$dir/2"); } 2>/dev/null; do sleep 0.01; done
exit $status`

func TestTheFirstRankToFailIsNamedThoughItExitsLast(t *testing.T) {
	for _, c := range []struct {
		backend, work, way string
		status             int
	}{
		{"shm", "group", "error", 7},
		{"tcp", "group", "error", 7},
		{"shm", "group", "close", 7},
		{"tcp", "group", "abort", 7},
		{"shm", "group", "panic", 2},
		{"tcp", "group", "kill", 137},
		{"shm", "split", "abort", 7},
		{"tcp", "split", "close", 7},
		{"shm", "horovod", "close", 7},
		{"tcp", "horovod", "panic", 2},
		{"tcp", "kvstore", "close", 7},
		{"shm", "kvstore", "kill", 137},
		{"shm", "folder", "close", 7},
	} {
		t.Run(c.backend+"/"+c.work+"/"+c.way, func(t *testing.T) {
			if err := collective.Probe(c.backend); err != nil {
				t.Skip(err)
			}
			t.Setenv("CHECKPOINTS", t.TempDir())
			output, status := shell(t, "-n 3 --grace 1m --backend "+c.backend, slowWrapper,
				t.TempDir(), ranktest.Self(t), failingRankArgument, c.work, c.way).Finish()
			require.Contains(t, output, "varflow: rank 1 failed first")
			require.Equal(t, c.status, status, output)
		})
	}
}

func TestARankThatFailsAndThenHangsIsNamed(t *testing.T) {
	output, status := varflow(t, nil, "run", "-n", "2", "--grace", "50ms", ranktest.Self(t), failingRankArgument, "group", "hang").Finish()
	require.Contains(t, output, "rank 1 failed first, and had to be stopped; rank 0 followed: exit status 1")
	require.Equal(t, 1, status)
}

func TestARankThatCannotStartIsNamedThoughItExitsLast(t *testing.T) {
	// The address is one for documentation, at which no host can listen.
	const misplaced = `[ "$VARFLOW_RANK" != 1 ] || export VARFLOW_INTERFACE=203.0.113.77; exec "$@"`
	output, _ := shell(t, "-n 3 --grace 1m --backend tcp", slowWrapper,
		t.TempDir(), "sh", "-c", misplaced, "sh", ranktest.Self(t), failingRankArgument, "group", "close").Finish()
	require.Contains(t, output, "203.0.113.77")
	require.Contains(t, output, "varflow: rank 1 failed first")
}

func TestARankThatCannotReportStillRuns(t *testing.T) {
	for _, report := range []string{"", "0:" + os.DevNull + "/nonesuch"} {
		shell(t, "-n 2", `VARFLOW_REPORT=$1 exec "$2" bench allreduce --sizes 8 --iterations 1`, report, ranktest.Self(t)).Succeed()
	}
}

func TestARankThatLeavesAndThenHangsIsNamed(t *testing.T) {
	output, _ := varflow(t, nil, "run", "-n", "2", "--grace", "50ms", ranktest.Self(t), failingRankArgument, "group", "linger").Finish()
	require.Contains(t, output, "rank 1 left first, and had to be stopped; rank 0 followed: exit status 1")
}

func TestAnErrorThatWasToleratedIsNotBlamedForAKill(t *testing.T) {
	output, status := varflow(t, nil, "run", "-n", "3", "--grace", "0.2", ranktest.Self(t), failingRankArgument, "group", "tolerate").Finish()
	require.Contains(t, output, "no such root")
	require.Contains(t, output, "rank 1 failed first: signal: killed")
	require.Equal(t, 137, status)
}
