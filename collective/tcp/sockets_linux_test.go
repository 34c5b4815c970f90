package tcp

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
)

// countSockets counts those of all ranks, so a connection counts twice.
func countSockets(t *testing.T) (count int) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

func TestOnlyPairsThatTalkAreConnected(t *testing.T) {
	const size = 4
	none := countSockets(t)
	parent := openGroup(t, size, plainNetwork)
	opened := none + size*(1+channels*(size-1))
	require.Equal(t, opened, countSockets(t), "each rank has a listener, and two sockets for each peer")

	g, unused := parent.duplicate(t), parent.duplicate(t)
	waiting := startExchange(t, g[3], nil, append(message(0, nil), message(2, nil)...))
	require.Equal(t, opened, countSockets(t))

	g.requireDelivery(t, 0, 1)
	g.requireDelivery(t, 1, 0)
	require.Equal(t, opened+2, countSockets(t))
	g.requireDelivery(t, 2, 1)
	require.Equal(t, opened+4, countSockets(t), "the rank that only waits has none")

	g.close()
	require.Error(t, waiting.Wait(t.Context()))
	require.Equal(t, opened, countSockets(t))
	parent.close()
	require.Equal(t, none+size*size, countSockets(t), "the listeners and the control connections stay for the last split")
	unused.close()
	require.Equal(t, none, countSockets(t))
}

func TestTwoFirstSendsMakeOneConnection(t *testing.T) {
	parent := openGroup(t, 2, plainNetwork)
	opened := countSockets(t)
	for range 100 {
		g := parent.duplicate(t)
		require.NoError(t, onEachRank(2, func(rank int) error {
			return g[rank].Exchange(t.Context(), message(1-rank, nil), message(1-rank, nil))
		}))
		require.Equal(t, opened+2, countSockets(t))
		g.close()
	}
}

func TestAnAbortDuringFirstSendsLeavesNoSocket(t *testing.T) {
	none := countSockets(t)
	parent := openGroup(t, 2, plainNetwork)
	for round := range 100 {
		g := parent.duplicate(t)
		first, second := startExchange(t, g[0], message(1, nil), nil), startExchange(t, g[1], message(0, nil), nil)
		g[round%2].Abort(backend.ErrAborted)
		for _, err := range []error{first.Wait(t.Context()), second.Wait(t.Context())} {
			if err != nil {
				require.ErrorIs(t, err, backend.ErrAborted)
			}
		}
		g.close()
	}
	parent.close()
	require.Equal(t, none, countSockets(t))
}

func TestRunningOutOfDescriptorsAbortsTheGroup(t *testing.T) {
	parent := openGroup(t, 2, plainNetwork)
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	for from := range 2 {
		g := parent.duplicate(t)
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		received := startExchange(t, g[1-from], nil, message(from, nil))
		errs := []error{g[from].Exchange(t.Context(), message(1-from, nil), nil), received.Wait(t.Context())}
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		for _, err := range errs {
			require.ErrorIs(t, err, backend.ErrAborted)
			require.ErrorContains(t, err, "rank 1: group aborted: cannot connect to rank 0")
			require.ErrorContains(t, err, "too many open files")
		}
	}
	parent.duplicate(t).requireDelivery(t, 0, 1)
}
