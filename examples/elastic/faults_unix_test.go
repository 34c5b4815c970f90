//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// fault kills a rank when rank 0 prints a line that begins with at.
type fault struct {
	at   string
	rank int
}

// saboteur observes a job of three ranks, and deals its faults out in order.
type saboteur struct {
	t      *testing.T
	mu     sync.Mutex
	faults []fault
	pids   [3]int
}

func (s *saboteur) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	line, _ := io.ReadAll(request.Body) // a process that has been killed may leave half a line
	s.mu.Lock()
	defer s.mu.Unlock()
	var pid, rank int
	if _, err := fmt.Sscanf(string(line), "pid %d is rank %d", &pid, &rank); err == nil {
		s.pids[rank] = pid
	}
	if len(s.faults) > 0 && strings.HasPrefix(string(line), s.faults[0].at) && assert.Positive(s.t, s.pids[s.faults[0].rank]) {
		assert.NoError(s.t, syscall.Kill(s.pids[s.faults[0].rank], syscall.SIGKILL))
		s.faults = s.faults[1:]
	}
}

func TestUnderVarflowRun(t *testing.T) {
	t.Parallel()
	launcher := filepath.Join(t.TempDir(), "varflow")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", launcher, "../../cmd/varflow")
	built, err := build.CombinedOutput()
	require.NoError(t, err, string(built))
	program := append([]string{"--", ranktest.Self(t)}, smallJob(t)...)

	// train returns the output of a job that must learn, and the last hash in it.
	train := func(t *testing.T, flags []string, faults ...fault) (output, hash string) {
		s := &saboteur{t: t, faults: faults}
		server := httptest.NewServer(s)
		defer server.Close()
		command := slices.Concat([]string{launcher, "run", "-n", "3"}, flags, program)
		output = ranktest.Start(t, "elastic", []string{observerVariable + "=" + server.URL}, command...).Succeed()
		server.Close()
		require.Empty(t, s.faults, output)
		require.Contains(t, output, learned)
		hashes := regexp.MustCompile(`weights sha256 \w+`).FindAllString(output, -1)
		return output, hashes[len(hashes)-1]
	}
	_, undisturbed := train(t, nil)

	t.Run("a job that waits for replacements has the weights of an undisturbed one", func(t *testing.T) {
		output, hash := train(t, []string{"--min-ranks", "3", "--max-restarts", "4"},
			fault{"epoch 2", 0}, fault{"epoch 3", 2}, fault{"epoch 5", 1}, fault{"weights", 0})
		require.Equal(t, undisturbed, hash, output)
		require.Contains(t, output, "is rank 0 of 3 from step 18", "the last view only shows the result")
	})
	t.Run("a job that goes on with fewer ranks learns", func(t *testing.T) {
		output, _ := train(t, []string{"--min-ranks", "1"}, fault{"epoch 2", 0}, fault{"epoch 3", 1})
		require.Contains(t, output, "is rank 1 of 2 from step 3")
		require.Contains(t, output, "is rank 0 of 1 from step 6")
	})
}

func TestProcessesJoinByHandAndLeaveAtASignal(t *testing.T) {
	t.Parallel()
	env := []string{"VARFLOW_RENDEZVOUS=" + t.TempDir()}
	command := slices.Concat([]string{ranktest.Self(t)}, smallJob(t), []string{"-epochs", "1000000"})
	first := ranktest.Start(t, "elastic", env, command...)
	first.Expect("epoch 2")
	second := ranktest.Start(t, "elastic", env, command...)
	first.Expect("of 2 from step")

	require.NoError(t, first.Signal(syscall.SIGTERM))
	require.Contains(t, first.Succeed(), "leaves the job: terminated")
	require.NotContains(t, second.Expect("is rank 0 of 1"), "from step 0")
	require.NoError(t, second.Signal(syscall.SIGINT))
	require.Contains(t, second.Succeed(), "leaves the job: interrupt")
}
