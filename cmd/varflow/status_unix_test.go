//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/cmd/internal/jobstatus"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/status/live"
)

// askStatus runs the command in this process, since the tests repeat it.
func askStatus(args ...string) (string, error) {
	var output strings.Builder
	root := newRoot()
	root.SetOut(&output)
	root.SetArgs(append([]string{"status"}, args...))
	err := root.ExecuteContext(context.Background())
	return output.String(), err
}

// awaitStatus returns once the text of the status matches all patterns, and then gives its JSON.
func awaitStatus(t *testing.T, dir, timeout string, patterns ...string) (job jobstatus.Job) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		text, err := askStatus(dir, "--timeout", timeout)
		require.NoError(t, err)
		for _, pattern := range patterns {
			require.Regexp(t, pattern, text)
		}
	}, time.Minute, 20*time.Millisecond)
	text, err := askStatus(dir, "--timeout", timeout, "--json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(text), &job))
	return job
}

func endHang(t *testing.T, dir string) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go on"), nil, 0o600))
}

func TestStatusOfAJobWhoseRank0HangsAndIsStopped(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	job := varflow(t, []string{"VARFLOW_TLS=1"}, "run", "-n", "3", "--backend", "tcp", "--status-dir", dir, ranktest.Self(t), hangingRankArgument, "op")
	hung := awaitStatus(t, dir, "1m", `^3 ranks, at step 5\n`, `\n0 +5 +open +\S+ +op load batch \(running\)\n`, `\n1, 2 +5 +open +\S+ +grad w\n`,
		`the others wait for rank 0\nrank 0 \(pid \d+ on .*\): its engine has been running op "load batch"`, `straggler: rank \d`)
	assert.Equal(t, []any{1, true, []int{0}}, []any{hung.Version, hung.Hung, hung.Awaited})

	pid := hung.Processes[0].PID
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	awaitStatus(t, dir, "100ms", `\n0 +- +no answer`, `the others wait for rank 0\n`, fmt.Sprintf(`rank 0 \(pid %d on .*\): no answer in 100ms`, pid))
	require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	endHang(t, dir)
	job.Succeed()
	_, err := askStatus(dir)
	assert.ErrorContains(t, err, "has no process: the job has finished")
}

// The ranks are started as a cluster's launcher would, with only the variable.
func TestStatusOfRanksThatStartLateBlockInAPlainCallAndDie(t *testing.T) {
	t.Parallel()
	dir, address := t.TempDir(), ranktest.FreeAddress(t)
	start := func(rank int) *ranktest.Process {
		return varflow(t, ranktest.Place(rank, 2, address, "VARFLOW_STATUS_DIR="+dir), hangingRankArgument, "plain")
	}
	other := start(1)
	awaitStatus(t, dir, "1m", `\n0 +- +absent`, `\n1 +- +starting +\S+ +collective.Init\n`)
	stuck := start(0)
	awaitStatus(t, dir, "1m", `\n1 +- +open +\S+ +Barrier, call \d+\n`, `the others wait for rank 0\n.*its own code has yet to make the call`)

	require.NoError(t, stuck.Kill())
	stuck.Finish()
	awaitStatus(t, dir, "1m", `\n0 +- +no answer`, `rank 0 \(pid `+strconv.Itoa(stuck.Pid)+` on .*\): its port is closed`, `rank 1 .*its group has failed`)
	endHang(t, dir)
	other.Finish()
}

func TestTheFolderOfAJobThatHasDiedAndOfTheNext(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := func(pattern string) []string {
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		return paths
	}
	job := varflow(t, nil, "run", "-n", "1", "--status-dir", dir, ranktest.Self(t), hangingRankArgument, "plain")
	pid := awaitStatus(t, dir, "1m", `^1 rank\n`).Processes[0].PID
	require.Len(t, files("status.secret"), 1)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	job.Finish()
	assert.Empty(t, files("status.secret"))
	text, err := askStatus(dir)
	assert.EqualError(t, err, "no process has answered")
	assert.Contains(t, text, "it has died", "that needs no secret")

	require.Len(t, files("*"), 1)
	dead, err := os.ReadFile(files("*")[0])
	require.NoError(t, err)
	for name, post := range map[string]string{
		"alive":     strings.Replace(string(dead), fmt.Sprint(`"pid":`, pid), fmt.Sprint(`"pid":`, os.Getpid()), 1),
		"elsewhere": strings.Replace(string(dead), `"host":"`, `"host":"not `, 1),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+".status.json"), []byte(post), 0o600))
	}
	varflow(t, nil, "run", "-n", "1", "--status-dir", dir, "true").Succeed()
	assert.Equal(t, []string{filepath.Join(dir, "alive.status.json"), filepath.Join(dir, "elsewhere.status.json")}, files("*"))
}

func TestTheFlagForFlightRecordsTakesThePlaceOfTheVariable(t *testing.T) {
	t.Parallel()
	dir, env := filepath.Join(t.TempDir(), "new"), []string{"VARFLOW_FLIGHT_DIR=" + t.TempDir()}
	run := func(flag string) *ranktest.Process {
		return varflow(t, env, "run", "-n", "1", "--flight-dir", flag, "sh", "-c", `echo "<$VARFLOW_FLIGHT_DIR>"`)
	}
	assert.Contains(t, run(dir).Succeed(), "<"+dir+">")
	assert.DirExists(t, dir)
	assert.Contains(t, run("off").Succeed(), "<>")
	output, _ := run("yes").Finish()
	assert.Contains(t, output, "cannot use the folder of --flight-dir (VARFLOW_FLIGHT_DIR): want a folder")
}

func TestStatusOfAnElasticJobWithAReplacementAndASpare(t *testing.T) {
	t.Parallel()
	dir, folder := t.TempDir(), t.TempDir()
	job := varflow(t, []string{"VARFLOW_STATUS_DIR=" + dir, "VARFLOW_INTERFACE=127.0.0.1", "VARFLOW_MAX_RANKS=2"},
		"run", "-n", "3", "--min-ranks", "2", "--max-restarts", "1", ranktest.Self(t), elasticRankArgument, folder)
	assert.Contains(t, job.Expect("to add a process"), "VARFLOW_STATUS_DIR="+dir)
	const steady = `^2 ranks in view \d+, at step(?s:.*)\n1 process +- +spare +\S+ +a place in a view\n`
	before := awaitStatus(t, dir, "1m", steady, `straggler`)
	require.Len(t, before.Processes, 3)
	dead := before.Processes[0].PID
	require.NoError(t, syscall.Kill(dead, syscall.SIGKILL))

	after := awaitStatus(t, dir, "1m", steady, `straggler`, fmt.Sprintf(`no longer in the job \(pid %d on `, dead))
	assert.Greater(t, after.View, before.View)
	assert.Empty(t, after.Absent)
	for _, p := range after.Processes {
		if p.PID != dead {
			require.NotNil(t, p.Status)
			assert.Equal(t, live.KindEngine, p.Status.Statuses[0].Kind)
		}
	}
	require.NoError(t, os.WriteFile(filepath.Join(folder, "end"), nil, 0o600))
	job.Finish()
}

func TestStatusNeedsTheSecretThatTheUserHasGiven(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	env := []string{"VARFLOW_STATUS_DIR=" + dir, "VARFLOW_SECRET=open sesame", "VARFLOW_INTERFACE=127.0.0.1"}
	rank := varflow(t, env, hangingRankArgument, "plain")
	rank.Expect("ready")
	_, err := askStatus(dir, "--timeout", "1m")
	assert.ErrorContains(t, err, "set VARFLOW_SECRET")
	assert.Regexp(t, `^1 rank\n`, varflow(t, env, "status", "--timeout", "1m").Succeed())
	endHang(t, dir)
	rank.Succeed()
}

func TestStatusWithBadSettings(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for want, args := range map[string][]string{
		"no folder": {""}, "want a folder": {"yes"}, "--timeout is 0": {"--timeout", "0", file}, "want the folder that the job has": {file + "s"},
	} {
		_, err := askStatus(args...)
		assert.ErrorContains(t, err, want)
	}
	output, _ := varflow(t, nil, "run", "-n", "1", "--status-dir", file, "true").Finish()
	assert.Contains(t, output, "cannot use the folder of --status-dir")
	output = varflow(t, []string{"VARFLOW_STATUS_DIR=" + file}, "bench", "allreduce", "-n", "2", "--sizes", "8", "--iterations", "1").Succeed()
	assert.Equal(t, 1, strings.Count(output, "this process will not answer varflow status"), "the job goes on, with one warning")
}
