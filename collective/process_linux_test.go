package collective_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/ranktest"
)

// Heartbeats go by the real clock, so these tests have to let time pass.

func TestAShortStopIsNotALoss(t *testing.T) {
	for _, name := range processBackends() {
		ranks := startRanks(t, "churn", 3, "VARFLOW_BACKEND="+name, "VARFLOW_PEER_TIMEOUT=5s")
		ranks[1].Expect("running")
		require.NoError(t, ranks[1].Signal(syscall.SIGSTOP))
		time.Sleep(700 * time.Millisecond)
		require.NoError(t, ranks[1].Signal(syscall.SIGCONT))
		require.NoError(t, ranks[0].Stdin.Close())
		for _, rank := range ranks {
			rank.Succeed()
		}
	}
}

func TestALongStopIsALoss(t *testing.T) {
	ranks := startRanks(t, "churn", 3, "VARFLOW_BACKEND=tcp", "VARFLOW_PEER_TIMEOUT=2s")
	for _, rank := range ranks {
		rank.Expect("running")
	}
	require.NoError(t, ranks[2].Signal(syscall.SIGSTOP))
	for _, rank := range ranks[:2] {
		rank.Expect("rank 2: rank lost: no heartbeat for 2s")
	}
	require.NoError(t, ranks[2].Kill())
}

func TestACutLinkIsALoss(t *testing.T) {
	spaces := []string{fmt.Sprintf("varflow-%d-0", os.Getpid()), fmt.Sprintf("varflow-%d-1", os.Getpid())}
	ip := func(format string, args ...any) error {
		if out, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}
	for _, space := range spaces {
		if err := ip("netns add %s", space); err != nil {
			t.Skipf("network namespaces need root and iproute2: %v", err)
		}
		t.Cleanup(func() { assert.NoError(t, ip("netns delete %s", space)) })
	}
	if err := ip("-n %s link add wire type veth peer name wire netns %s", spaces[0], spaces[1]); err != nil {
		t.Skipf("this kernel cannot link two namespaces: %v", err)
	}
	for i, space := range spaces {
		require.NoError(t, errors.Join(
			ip("-n %s address add 10.9.0.%d/24 dev wire", space, i+1), ip("-n %s link set wire up", space), ip("-n %s link set lo up", space)))
	}

	// The ranks share a host's name but not its sockets, so Init has to fall back from shm to tcp.
	var ranks []*ranktest.Process
	for r, space := range []string{spaces[0], spaces[0], spaces[1]} {
		env := ranktest.Place(r, 3, "10.9.0.1", "VARFLOW_SECRET=for this test", "VARFLOW_PEER_TIMEOUT=2s", "VARFLOW_TLS=1")
		ranks = append(ranks, ranktest.Start(t, "churn", env, "ip", "netns", "exec", space, ranktest.Self(t)))
	}
	for _, rank := range ranks {
		rank.Expect("running")
	}
	require.NoError(t, ip("-n %s link set wire down", spaces[1]))
	ranks[0].Expect("rank 2: rank lost: no heartbeat")
	ranks[1].Expect("rank 2: rank lost: no heartbeat")
	ranks[2].Expect("rank lost: no heartbeat")
}

func TestSharedMemoryHasNoNameAndIsReleased(t *testing.T) {
	mappings := func() int {
		text, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		return strings.Count(string(text), "/memfd:varflow (deleted)")
	}
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(open)
	}
	for _, name := range processBackends() {
		runEnds(t, transports[name](t, 2), func(context.Context, *collective.Group) {}) // starts the network poller
		before, mapped := descriptors(), mappings()
		runEnds(t, transports[name](t, 3), func(_ context.Context, g *collective.Group) {
			assert.Equal(t, name == "shm", mappings() > mapped)
			assert.NoError(t, g.Barrier(t.Context()))
		})
		require.Equal(t, mapped, mappings())
		require.LessOrEqual(t, descriptors(), before)
	}
}
