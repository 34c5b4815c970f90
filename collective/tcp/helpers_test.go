package tcp

import (
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
)

// The time-outs are so long that a test which waits for one hangs.
var (
	plainNetwork = backend.Network{PeerTimeout: time.Hour}
	tlsNetwork   = backend.Network{PeerTimeout: time.Hour, Secret: "open sesame", TLS: true}
)

// group has the ends of all ranks, in this process.
type group []*end

// onEachRank runs f for all ranks at once.
func onEachRank(size int, f func(rank int) error) error {
	errs := make([]error, size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() { errs[rank] = f(rank) })
	}
	ranks.Wait()
	return errors.Join(errs...)
}

// makeGroup has each rank make its end. They close with the test.
func makeGroup(t *testing.T, size int, makeEnd func(rank int) (backend.Backend, error)) group {
	g := make(group, size)
	require.NoError(t, onEachRank(size, func(rank int) error {
		b, err := makeEnd(rank)
		g[rank], _ = b.(*end)
		return err
	}))
	t.Cleanup(g.close)
	return g
}

func openGroup(t *testing.T, size int, network backend.Network) group {
	startup := local.New(size)
	return makeGroup(t, size, func(rank int) (backend.Backend, error) {
		return Open(t.Context(), backend.Job{Rank: rank, Size: size, Swap: backend.SwapThrough(startup[rank]), Network: network})
	})
}

func (g group) ranks() []int {
	ranks := make([]int, len(g))
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}

func (g group) duplicate(t *testing.T) group {
	return makeGroup(t, len(g), func(rank int) (backend.Backend, error) { return g[rank].Split(t.Context(), g.ranks()) })
}

func (g group) close() {
	_ = onEachRank(len(g), func(rank int) error { return g[rank].Close(io.EOF) })
}

func message(peer int, data []byte) []backend.Message {
	return []backend.Message{{Peer: peer, Data: data}}
}

// startExchange runs Exchange in the background.
func startExchange(t *testing.T, e *end, sends, recvs []backend.Message) *callback.Future {
	result := new(callback.Future)
	callback.Go(result.Done, func() error { return e.Exchange(t.Context(), sends, recvs) })
	return result
}

// requireDelivery moves one message between two ranks.
func (g group) requireDelivery(t *testing.T, from, to int) {
	t.Helper()
	got := make([]byte, 5)
	received := startExchange(t, g[to], nil, message(from, got))
	require.NoError(t, g[from].Exchange(t.Context(), message(to, []byte("hello")), nil))
	require.NoError(t, received.Wait(t.Context()))
	require.Equal(t, "hello", string(got))
}
