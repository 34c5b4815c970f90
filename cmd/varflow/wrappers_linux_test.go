package main

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// The wrapper dies of SIGTERM at once. The program then saves its work, which lasts until the test has read it.
func TestTheGracePeriodIsForTheProgramBehindAWrapper(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	const program = `trap 'while kill -0 $PPID; do sleep 0.01; done; echo saved >"$0"; exit' TERM
echo ready >&3; exec 3>&-; while :; do sleep 0.01; done`
	launcher := shell(t, "-n 1 --grace 1m", `sh -c "$1" "$2" 3>&1 >/dev/null 2>&1; exit`, program, fifo)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	saved, _ := ranktest.Start(t, "", nil, "cat", fifo).Finish()
	require.Equal(t, "saved\n", saved)
	output, _ := launcher.Finish()
	require.NotContains(t, output, "killed")
}

// timeout puts itself and its program in a process group of their own.
func TestSignalsReachAProgramBehindTimeout(t *testing.T) {
	// timeout itself sends each signal twice.
	const program = `trap 'trap "" TERM; echo saved; exit' TERM; echo ready; while :; do sleep 0.01; done`
	for _, wrapper := range []string{`exec timeout 100 sh -c "$1"`, `timeout 100 sh -c "$1"; exit`} {
		launcher := shell(t, "-n 1 --grace 1m", wrapper, program)
		launcher.Expect("ready")
		require.NoError(t, launcher.Signal(syscall.SIGTERM))
		output, _ := launcher.Finish()
		require.Contains(t, output, "[0] saved", wrapper)
		require.NotContains(t, output, "killed", wrapper)
	}
}

func TestAKillReachesAProgramThatHasLeftTheGroupAndItsOutput(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	const program = `trap '' TERM; exec 3>"$0"; echo ready >&3; exec sleep 100`
	launcher := shell(t, "-n 1 --grace 0.5", `timeout 100 sh -c "$1" "$2" >/dev/null 2>&1; exit`, program, fifo)
	holder := ranktest.Start(t, "", nil, "cat", fifo)
	holder.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	launcher.Expect("varflow: killed")
	start := time.Now()
	holder.Succeed()
	require.Less(t, time.Since(start), 90*time.Second, "the sleep ran out, and was not killed")
}

// With set -m the wrapper gives its program a group of its own. It takes its time, in which the launcher looks at that group.
func TestAWrapperThatPassesASignalOnIsLeftToDoSo(t *testing.T) {
	const wrapper = `exec bash -c 'set -m; trap "sleep 0.3; kill -USR1 \$program; wait; exit" TERM; sh -c "$0" & program=$!; wait' "$1"`
	const program = `trap 'echo asked by the launcher' TERM; trap 'echo asked by its wrapper; exit' USR1
echo ready; while :; do sleep 0.01; done`
	launcher := shell(t, "-n 1 --grace 1m", wrapper, program)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	require.Contains(t, launcher.Expect("asked by"), "its wrapper")
}

func TestAChildThatTheLauncherHasInheritedIsLeftAlone(t *testing.T) {
	const script = `mkfifo "$1/ready" "$1/go"; timeout 100 sh -c 'echo >"$0/ready"; read _ <"$0/go"; echo alive' "$1" &
read _ <"$1/ready"; exec "$2" run -n 1 echo finished`
	dir := t.TempDir()
	launcher := ranktest.Start(t, "varflow", nil, "sh", "-c", script, "sh", dir, ranktest.Self(t))
	launcher.Expect("finished")
	_, err := launcher.Wait()
	require.NoError(t, err)
	ranktest.Start(t, "", nil, "sh", "-c", `echo >"$0/go"`, dir)
	launcher.Expect("alive")
}

func TestARankThatHasLeftTheSessionIsKilled(t *testing.T) {
	launcher := shell(t, "-n 1 --grace 0", `exec setsid sh -c 'echo ready; exec sleep 1000'`)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	_, status := launcher.Finish()
	require.Equal(t, 143, status)
}
