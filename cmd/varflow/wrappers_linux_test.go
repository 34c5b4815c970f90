package main

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/ranktest"
)

// timeout puts itself and its program in a process group of their own.
func TestSignalsReachAProgramBehindTimeout(t *testing.T) {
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
	launcher.Expect("killed what the ranks had started")
	start := time.Now()
	holder.Succeed()
	require.Less(t, time.Since(start), 90*time.Second, "the sleep ran out, and was not killed")
}

func TestARankThatHasLeftTheSessionIsKilled(t *testing.T) {
	launcher := shell(t, "-n 1 --grace 0", `exec setsid sh -c 'echo ready; exec sleep 1000'`)
	launcher.Expect("ready")
	require.NoError(t, launcher.Signal(syscall.SIGTERM))
	_, status := launcher.Finish()
	require.Equal(t, 143, status)
}
