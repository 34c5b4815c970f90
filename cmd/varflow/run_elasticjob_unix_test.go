//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
)

// elasticJob is a launcher whose ranks are runElasticRank.
type elasticJob struct {
	*ranktest.Process
	t      *testing.T
	folder string
}

func startElastic(t *testing.T, flags string) elasticJob {
	folder := t.TempDir()
	args := append(strings.Fields("run "+flags), ranktest.Self(t), elasticRankArgument, folder)
	return elasticJob{varflow(t, nil, args...), t, folder}
}

// awaitView returns the pids, by their prefixes, once so many of the launcher's ranks have taken a step in a view of this size.
func (j elasticJob) awaitView(size, launched int) map[int]int {
	pids := map[int]int{}
	for len(pids) < launched {
		var rank, pid int
		_, err := fmt.Sscanf(j.Expect(fmt.Sprint("is one of ", size)), "[%d] pid %d", &rank, &pid)
		require.NoError(j.t, err)
		pids[rank] = pid
	}
	return pids
}

func (j elasticJob) end() string {
	require.NoError(j.t, os.WriteFile(filepath.Join(j.folder, "end"), nil, 0o600))
	return j.Succeed()
}

func TestARealJobKeepsItsSurvivors(t *testing.T) {
	t.Parallel()
	job := startElastic(t, "-n 3 --min-ranks 2 --max-restarts 5")
	before := job.awaitView(3, 3)
	require.NoError(t, syscall.Kill(before[0], syscall.SIGKILL))
	after := job.awaitView(3, 3)
	require.NotEqual(t, before[0], after[0])

	require.NoError(t, syscall.Kill(before[1], syscall.SIGTERM))
	require.Equal(t, map[int]int{0: after[0], 2: before[2]}, job.awaitView(2, 2))
	output := job.end()
	require.Equal(t, before[1], after[1])
	require.Contains(t, output, "rank 0 failed: signal: killed; replaced it, restart 1 of 5")
	require.NotContains(t, output, "restart 2")
	require.Equal(t, 2, strings.Count(output, "has finished"), output)
}

func TestAProcessThatIsAddedByHandRescuesARealJob(t *testing.T) {
	t.Parallel()
	job := startElastic(t, "-n 2 --min-ranks 2 --grace 1m")
	_, line, _ := strings.Cut(job.Expect("to add a process"), "run: ")
	require.NoError(t, syscall.Kill(job.awaitView(2, 2)[0], syscall.SIGKILL))
	job.Expect("it is not replaced")

	added := ranktest.Start(t, "varflow", nil, "sh", "-c", "exec env "+line)
	added.Expect("is one of 2")
	output := job.end()
	_, steps, _ := strings.Cut(added.Expect("has finished"), "has finished")
	require.Contains(t, output, "has finished"+steps)
	added.Succeed()
}

func TestARealJobWithTooFewRanksSavesAndStops(t *testing.T) {
	t.Parallel()
	job := startElastic(t, "-n 2 --min-ranks 2 --grace 2s")
	require.NoError(t, syscall.Kill(job.awaitView(2, 2)[0], syscall.SIGKILL))
	output, status := job.Finish()
	require.Equal(t, 137, status)
	require.Regexp(t, "(?s)too few ranks for 2s.*not finished, since rank 0 failed: signal: killed\n$", output)
	saved, _, err := modelstore.Latest(filepath.Join(job.folder, "checkpoints"))
	require.NoError(t, err, output)
	require.Positive(t, saved.Iteration)
}

func TestAReplacementBeginsNoSecondJobWhereTheRendezvousWasDeleted(t *testing.T) {
	t.Parallel()
	job := startElastic(t, "-n 2 --min-ranks 1 --max-restarts 5 --grace 1s")
	_, line, _ := strings.Cut(job.Expect("to add a process"), "VARFLOW_RENDEZVOUS=")
	pids := job.awaitView(2, 2)
	folder := strings.Fields(line)[0]
	moved := filepath.Join(job.folder, "moved")
	require.NoError(t, os.Rename(folder, moved))
	require.NoError(t, syscall.Kill(pids[0], syscall.SIGKILL))
	output, status := job.Finish()
	require.NotZero(t, status, output)
	require.Contains(t, output, "has the rendezvous been deleted?")
	require.NotContains(t, output, "restart 2")
	require.NotContains(t, output, "is one of 1")
}
