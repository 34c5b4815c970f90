package collective_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// Heartbeats go by the real clock, so these tests have to let time pass.

func TestAShortStopIsNotALoss(t *testing.T) {
	t.Parallel()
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

// Only rank 1 asks for the short time-out, so rank 0 must have it from the start-up exchange.
func TestALongStopIsALoss(t *testing.T) {
	t.Parallel()
	settings := [][]string{nil, {"VARFLOW_PEER_TIMEOUT=2s"}, {"VARFLOW_PEER_TIMEOUT=1h"}}
	for _, name := range processBackends() {
		for _, role := range []string{"churn", "churn-in-a-split", "keep-splitting"} {
			t.Run(name+"/"+role, func(t *testing.T) {
				t.Parallel()
				ranks := startRanksWith(t, role, name, settings)
				for _, rank := range ranks {
					rank.Expect("running")
				}
				require.NoError(t, ranks[2].Signal(syscall.SIGSTOP))
				for _, rank := range ranks[:2] {
					rank.Expect("failed: rank 2: rank lost: no heartbeat for 2s")
				}

				// The rank that was given up on must not hang when it is continued.
				require.NoError(t, ranks[2].Signal(syscall.SIGCONT))
				ranks[2].Expect("rank lost")
			})
		}
	}
}

// The busy rank has one processor, and has set no time-out itself. Its heartbeats must still keep the other's pace.
func TestABusyRankIsNotALoss(t *testing.T) {
	t.Parallel()
	settings := [][]string{{"VARFLOW_PEER_TIMEOUT=2s"}, {"GOMAXPROCS=1"}}
	for _, name := range processBackends() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, rank := range startRanksWith(t, "compute", name, settings) {
				rank.Succeed()
			}
		})
	}
}

// startRanksWith starts one rank for each list of variables.
func startRanksWith(t *testing.T, role, backend string, settings [][]string) (ranks []*ranktest.Process) {
	address := ranktest.FreeAddress(t)
	for r, own := range settings {
		env := append(ranktest.Place(r, len(settings), address, own...), "VARFLOW_BACKEND="+backend)
		ranks = append(ranks, ranktest.Start(t, role, env, ranktest.Self(t)))
	}
	return ranks
}

func init() {
	// churn-in-a-split closes the first group, so that only the split can notice a loss.
	roles["churn-in-a-split"] = func(ctx context.Context, g *collective.Group) error {
		split, err := g.Split(ctx, 0, -1)
		if err != nil {
			return err
		}
		defer split.Close()
		if err := g.Close(); err != nil {
			return err
		}
		return roles["churn"](ctx, split)
	}

	// keep-splitting makes, uses and closes duplicates until something fails.
	roles["keep-splitting"] = func(ctx context.Context, g *collective.Group) error {
		fmt.Println("running")
		for {
			duplicate, err := g.Duplicate(ctx)
			if err != nil {
				return err
			}
			if err := duplicate.Barrier(ctx); err != nil {
				return err
			}
			if err := duplicate.Close(); err != nil {
				return err
			}
		}
	}

	// compute has rank 0 wait, while rank 1 spends 3 s in a loop that never blocks.
	roles["compute"] = func(ctx context.Context, g *collective.Group) error {
		var done atomic.Bool
		time.AfterFunc(3*time.Second, func() { done.Store(true) })
		for g.Rank() == 1 && !done.Load() {
			continue
		}
		return g.Barrier(ctx)
	}
}

func TestACutLinkIsALoss(t *testing.T) {
	emulator.Skip(t, "the user namespace may not add named network namespaces")
	t.Parallel()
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
