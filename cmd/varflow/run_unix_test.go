//go:build unix

package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func shell(t *testing.T, flags, script string, args ...string) *ranktest.Process {
	return varflow(t, []string{"GOMAXPROCS=5"}, slices.Concat(strings.Fields("run "+flags), []string{"--", "sh", "-c", script, "sh"}, args)...)
}

func TestRanksGetTheirPlaceAndArgumentsAsText(t *testing.T) {
	const script = `printf '%s %s %s' "$VARFLOW_RANK/$VARFLOW_SIZE" "$GOMAXPROCS" "$1"; echo "$VARFLOW_SECRET" >&2`
	secrets := map[string]bool{}
	for range 2 {
		lines := strings.Split(shell(t, "-n 2", script, "$(two words)").Succeed(), "\n")
		require.Subset(t, lines, []string{"[0] 0/2 3 $(two words)", "[1] 1/2 2 $(two words)"})
		for _, line := range lines {
			if len(line) > 4 && !strings.Contains(line, "words") {
				secrets[line[4:]] = true
			}
		}
	}
	require.Len(t, secrets, 2, "one secret for each job")
}

func TestAFailureStopsTheOthersAndIsNamed(t *testing.T) {
	output, status := shell(t, "-n 3 --grace 0.1", `[ "$VARFLOW_RANK" = 1 ] && exit 7; exec sleep 100`).Finish()
	require.Equal(t, 7, status)
	require.Regexp(t, "varflow: rank 1 failed first: exit status 7\n$", output)
}

func TestRestarts(t *testing.T) {
	const script = `echo "try $VARFLOW_RESTARTS"; [ "$VARFLOW_RESTARTS" = 2 ]`
	require.Contains(t, shell(t, "-n 1 --max-restarts 5", script).Succeed(), "restart 2 of 5\n[0] try 2\n")
	output, status := shell(t, "-n 1 --max-restarts 1", script).Finish()
	require.Equal(t, 1, status)
	require.NotContains(t, output, "try 2")
}

// Every descendant holds a pipe open, so the pipe ends when the last has gone.
func TestNoDescendantOutlivesTheLauncher(t *testing.T) {
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		fifo := filepath.Join(t.TempDir(), "fifo")
		require.NoError(t, syscall.Mkfifo(fifo, 0o600))
		temporary := t.TempDir()
		t.Setenv("TMPDIR", temporary)
		launcher := shell(t, "-n 2 --grace 100ms --max-restarts 3", `exec 3>"$1"; trap '' INT; sleep 100 & echo ready; wait`, fifo)
		held, err := os.Open(fifo)
		require.NoError(t, err)
		launcher.Expect("ready")
		launcher.Expect("ready")

		require.NoError(t, launcher.Signal(s))
		start := time.Now()
		_, err = io.ReadAll(held)
		require.NoError(t, errors.Join(err, held.Close()))
		require.Less(t, time.Since(start), 90*time.Second, "the sleeps ran out, and were not killed")
		_, status := launcher.Finish()
		require.Equal(t, map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGKILL: -1}[s], status)
		left, err := os.ReadDir(temporary)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func TestAJobRunsWithNoTemporaryFolder(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "nonesuch"))
	require.Contains(t, shell(t, "-n 1", "true").Succeed(), "for lack of a temporary file")
}
