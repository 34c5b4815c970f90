//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// idle keeps a script alive, and lets it run its traps at once. Its child outlives any signal, as a program would.
const idle = `(trap '' USR1 USR2; echo ready; exec sleep 100) & while :; do wait; done`

func TestWarningsArePassedOnAndEndNothing(t *testing.T) {
	launcher := shell(t, "-n 1 --grace 0", `trap 'echo got 1' USR1; trap 'echo got 2' USR2; `+idle)
	launcher.Expect("ready")
	for i, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGUSR1, syscall.SIGUSR2} {
		require.NoError(t, launcher.Signal(sig))
		launcher.Expect(fmt.Sprint("got ", i%2+1))
	}
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	_, status := launcher.Finish()
	require.Equal(t, 143, status)
}

func TestAnIgnoredHangUpEndsNothing(t *testing.T) {
	emulator.Skip(t, "a child does not inherit an ignored signal, since qemu handles them all")
	launcher := ranktest.Start(t, "varflow", nil, "sh", "-c", `trap '' HUP; exec "$@"`, "sh",
		ranktest.Self(t), "run", "-n", "1", "--grace", "0", "sh", "-c", `kill -HUP $$; trap 'exit 0' USR1; `+idle)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGHUP))
	require.NoError(t, launcher.Signal(syscall.SIGUSR1))
	launcher.Succeed()
}

func TestStopSignalsArePassedOn(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
		if signal.Ignored(sig) {
			continue
		}
		launcher := shell(t, "-n 1 --grace 1m --max-restarts 1",
			fmt.Sprintf(`trap 'echo saved; exit 1' %d; echo ready; while :; do sleep 0.01; done`, sig))
		launcher.Expect("ready")
		require.NoError(t, launcher.Signal(sig))
		output, status := launcher.Finish()
		require.Contains(t, output, "[0] saved")
		require.NotRegexp(t, "restart|killed", output)
		require.Equal(t, 128+int(sig), status)
	}
}

func TestAKillIsReported(t *testing.T) {
	const stubborn = `trap 'echo busy' TERM; (trap '' TERM; echo ready; exec sleep 100) & while :; do wait; done`
	launcher := shell(t, "-n 2 --grace 50ms", stubborn)
	launcher.Expect("ready")
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	require.Regexp(t, "killed ranks 0, 1 at the end of the grace period of 50ms.*--grace", launcher.Expect("killed"))

	launcher = shell(t, "-n 1 --grace 1h", stubborn)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	launcher.Expect("busy")
	require.NoError(t, launcher.Signal(syscall.SIGQUIT))
	launcher.Expect("killed rank 0 at a second signal")
}

func TestARankThatDiesWhileItSavesIsReported(t *testing.T) {
	launcher := shell(t, "-n 1 --grace 1m", `trap 'kill -KILL $$' TERM; `+idle)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	launcher.Expect("rank 0 died while it was stopping, so work that was being saved may be lost: signal: killed")
}

func TestSuspendingTheLauncherSuspendsTheRanks(t *testing.T) {
	cmd := launcherCommand(t, "-n 1", `echo $$; exec sleep 100`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // as a shell starts a job
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var rank int
	_, err = fmt.Fscanf(stdout, "[0] %d", &rank)
	require.NoError(t, err)

	for _, sig := range []syscall.Signal{syscall.SIGTSTP, syscall.SIGCONT} {
		require.NoError(t, cmd.Process.Signal(sig))
		for _, pid := range []int{rank, cmd.Process.Pid} {
			require.Eventually(t, func() bool { return isSuspended(t, pid) == (sig == syscall.SIGTSTP) }, time.Minute, time.Millisecond)
		}
	}
}

func isSuspended(t *testing.T, pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return strings.Contains(string(stat), ") T ")
	}
	state, _ := exec.CommandContext(t.Context(), "ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return strings.HasPrefix(string(state), "T")
}
