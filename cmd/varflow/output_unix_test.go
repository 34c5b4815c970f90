//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// launcherCommand is shell for a test that chooses where the launcher's outputs go.
func launcherCommand(t *testing.T, flags, script string) *exec.Cmd {
	cmd := exec.Command(ranktest.Self(t), slices.Concat(strings.Fields("run "+flags), []string{"sh", "-c", script})...)
	cmd.Env = append(os.Environ(), "RANKTEST_ROLE=varflow", "GORACE=atexit_sleep_ms=0")
	t.Cleanup(func() {
		if cmd.Process != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	})
	return cmd
}

func TestAProgressBarShowsAsItRuns(t *testing.T) {
	cmd := launcherCommand(t, "-n 1", `printf '\r1%%\r2%%!'; exec sleep 100`)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	shown, err := bufio.NewReader(stdout).ReadString('!')
	require.NoError(t, err)
	require.Equal(t, "[0] 1%\r[0] 2%!", shown)
}

func TestAClosedOutputStopsTheRanksInOrder(t *testing.T) {
	cmd := launcherCommand(t, "-n 1 --grace 1m --max-restarts 1", `trap 'echo saved >&2; exit 1' TERM; while :; do echo line; done`)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.NoError(t, stdout.Close())
	require.EqualError(t, cmd.Wait(), "exit status 141")
	require.Regexp(t, `^varflow: some of the standard output is lost: .*\n\[0\] saved\nvarflow: stopped, since`, stderr.String())
}

func TestAnUnwritableOutputFailsTheJobAtItsEnd(t *testing.T) {
	readOnly, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { require.NoError(t, readOnly.Close()) }()
	cmd := launcherCommand(t, "-n 1", `echo one; echo two; echo finished >&2`)
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = readOnly, &stderr
	require.EqualError(t, cmd.Run(), "exit status 1")
	require.Equal(t, 1, strings.Count(stderr.String(), "standard output is lost"))
	require.Contains(t, stderr.String(), "[0] finished")
}

func TestAnUnreadOutputDoesNotHoldUpAStop(t *testing.T) {
	cmd := launcherCommand(t, "-n 1 --grace 1m",
		`trap 'head -c 6000000 /dev/zero; echo saved >&2; exit' TERM; head -c 1000000 /dev/zero; echo ready >&2; while :; do sleep 0.01; done`)
	_, err := cmd.StdoutPipe()
	require.NoError(t, err)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var lines []string
	for scanner := bufio.NewScanner(stderr); scanner.Scan(); {
		lines = append(lines, scanner.Text())
		if scanner.Text() == "[0] ready" {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		}
	}
	require.EqualError(t, cmd.Wait(), "exit status 143")
	require.Subset(t, lines, []string{"[0] saved", "varflow: some of the standard output is lost: it is not being read, or too slowly"})
}
