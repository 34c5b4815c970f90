package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// job is the folder of the ranks of main_linux_test.go.
type job struct {
	t      *testing.T
	folder string
}

func newJob(t *testing.T) *job { return &job{t, t.TempDir()} }

func (j *job) env(more ...string) []string {
	return append([]string{folderVariable + "=" + j.folder, fmt.Sprint("VARFLOW_PEER_TIMEOUT=", peerTimeout)}, more...)
}

func (j *job) start(url string, env ...string) *ranktest.Process {
	env = append(env, "VARFLOW_RENDEZVOUS="+url, "VARFLOW_SECRET=for this test")
	return ranktest.Start(j.t, "rank", j.env(env...), ranktest.Self(j.t))
}

func (j *job) write(file, text string) {
	require.NoError(j.t, os.WriteFile(filepath.Join(j.folder, file), []byte(text), 0o700))
}

// finish ends the job, and returns the output of all.
func (j *job) finish(ranks ...*ranktest.Process) (output string) {
	j.t.Helper()
	j.write(finishFile, "")
	for _, p := range ranks {
		output += p.Succeed()
	}
	return output
}

// firstStep is what a rank says about the first step of a view.
type firstStep struct {
	step, pid int
	ended     time.Time
}

func awaitView(t *testing.T, p *ranktest.Process, size int) (first firstStep) {
	t.Helper()
	opening := fmt.Sprintf("a view of %d has taken", size)
	_, rest, _ := strings.Cut(p.Expect(opening), opening)
	var micros int64
	must(fmt.Sscanf(rest, " step %d in process %d at %d", &first.step, &first.pid, &micros))
	first.ended = time.UnixMicro(micros)
	return first
}

func TestAJobOutlastsAKillAndAnOutage(t *testing.T) {
	t.Parallel()
	s, j := startServer(t), newJob(t)
	url := s.url("/jobs/1")
	a, b, c := j.start(url), j.start(url), j.start(url)
	awaitView(t, b, 3)

	killed := time.Now()
	require.NoError(t, a.Kill())
	t.Log("from the kill to the end of the next step:", awaitView(t, b, 2).ended.Sub(killed))

	s.kill()
	newcomer := j.start(url)
	j.write(markFile, "")
	b.Expect("steps have gone on")
	s.start()
	assert.Positive(t, awaitView(t, newcomer, 3).step)

	// A regroup waits for the server.
	s.kill()
	require.NoError(t, c.Kill())
	s.start()
	awaitView(t, newcomer, 2)

	assert.NotRegexp(t, `(?i)grpc|etcd-client|retrying`, j.finish(b, newcomer), "the client writes a log")
	late, _ := j.start(url).Finish()
	assert.Contains(t, late, "the job has finished")
}

func TestAJobWhoseRanksHaveAllEnded(t *testing.T) {
	t.Parallel()
	s, j := startServer(t), newJob(t)
	const two = "VARFLOW_MIN_RANKS=2"
	a, b := j.start(s.url("/jobs/1"), two), j.start(s.url("/jobs/1"), two)
	awaitView(t, a, 2)
	for _, p := range []*ranktest.Process{a, b} {
		require.NoError(t, p.Signal(syscall.SIGTERM))
	}
	a.Finish()
	b.Finish()

	a = j.start(s.url("/jobs/1"))
	resumed := awaitView(t, a, 1).step
	assert.Positive(t, resumed, "ranks that have left are gone, so the path serves on")
	require.NoError(t, a.Kill())
	output, _ := j.start(s.url("/jobs/1"), "VARFLOW_REGROUP_TIMEOUT=3s").Finish()
	assert.Contains(t, output, "have been silent")

	a = j.start(s.url("/jobs/2"))
	assert.GreaterOrEqual(t, awaitView(t, a, 1).step, resumed)
	must(s.admin().Delete(bounded(t), "/jobs/2/", clientv3.WithPrefix()))
	output, _ = a.Finish()
	assert.Contains(t, output, "the job's keys have been deleted")
}
