package shm

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
)

// pair opens two ranks in this process.
func pair(t *testing.T) (ends [2]*end) {
	var ranks sync.WaitGroup
	for rank, bootstrap := range local.New(2) {
		ranks.Go(func() {
			b, err := Open(t.Context(), backend.Job{Rank: rank, Size: 2, Swap: backend.SwapThrough(bootstrap)})
			if assert.NoError(t, err) {
				ends[rank] = b.(*end)
				t.Cleanup(func() { assert.NoError(t, b.Close(backend.Lost(rank, os.ErrClosed))) })
			}
		})
	}
	ranks.Wait()
	require.NotContains(t, ends, (*end)(nil))
	return ends
}

// The data is all ones, so that wherever a frame starts, the lap before has left what would pass for a mark.
func TestMessagesOfAnyLengthGoRoundTheRing(t *testing.T) {
	ends := pair(t)
	ones := bytes.Repeat([]byte{0xff}, 3*ends[0].pieceBytes())
	random := rand.New(rand.NewPCG(1, 2))
	sizes := make([]int, 5000)
	for i := range sizes {
		sizes[i] = random.IntN(1 + len(ones)>>random.IntN(16))
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		for _, size := range sizes {
			assert.NoError(t, ends[0].Exchange(t.Context(), []backend.Message{{Peer: 1, Data: ones[:size]}}, nil))
		}
	})
	for _, size := range sizes {
		got := make([]byte, size)
		require.NoError(t, ends[1].Exchange(t.Context(), nil, []backend.Message{{Peer: 0, Data: got}}))
		require.True(t, bytes.Equal(ones[:size], got), size)
	}
	require.False(t, ends[1].peers[0].recv.ready(0), "no frame is left")
}

func TestOnlyAShortExchangeTakesAShorterMessage(t *testing.T) {
	for _, c := range []struct {
		room       int
		short, fit bool
	}{{10, false, true}, {11, true, true}, {11, false, false}, {9, true, false}, {9, false, false}} {
		ends := pair(t)
		require.NoError(t, ends[0].Exchange(t.Context(), []backend.Message{{Peer: 1, Data: make([]byte, 10)}}, nil))
		receive := ends[1].Exchange
		if c.short {
			receive = ends[1].ExchangeShort
		}
		err := receive(t.Context(), nil, []backend.Message{{Peer: 0, Data: make([]byte, c.room)}})
		if c.fit {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorIs(t, err, backend.ErrMismatch, c)
		}
	}
}

// swapParts has the two ranks lend each other a part, and checks what arrives.
func swapParts(t *testing.T, ends [2]*end, salt byte) {
	part := func(rank int) []byte { return bytes.Repeat([]byte{salt + byte(rank)}, minLoanBytes) }
	var ranks sync.WaitGroup
	for rank, e := range ends {
		ranks.Go(func() {
			in := [][]byte{make([]byte, minLoanBytes), make([]byte, minLoanBytes)}
			assert.NoError(t, e.Transpose(t.Context(), in, [][]byte{part(rank), part(rank)}))
			assert.True(t, bytes.Equal(part(0), in[0]) && bytes.Equal(part(1), in[1]), "rank %d has wrong data", rank)
		})
	}
	ranks.Wait()
}

// lendingPair skips the test where the system forbids loans.
func lendingPair(t *testing.T) [2]*end {
	ends := pair(t)
	probe := loans{pid: os.Getpid(), borrowed: ends[0].lend(ends[0].peers[1].memory)}
	if probe.borrow(make([]byte, 1)) == loanDeclined && os.Getenv("CI") == "" {
		t.Skip("this system forbids process_vm_readv")
	}
	return ends
}

func TestADeclinedPartGoesThroughTheRing(t *testing.T) {
	ends := lendingPair(t)
	ends[0].peers[1].pid = 0 // as if rank 1 were in another namespace
	swapParts(t, ends, 10)
	swapParts(t, ends, 20)
	assert.False(t, ends[0].peers[1].recv.mayLend || ends[1].peers[0].send.mayLend, "both ends have noted it")
	assert.True(t, ends[1].peers[0].recv.mayLend && ends[0].peers[1].send.mayLend, "the other way, loans are taken")
}

func TestNobodyTakesTheLoanOfACallThatHasFailed(t *testing.T) {
	ends := lendingPair(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	part := make([]byte, minLoanBytes)
	require.ErrorIs(t, ends[0].Transpose(cancelled, [][]byte{nil, nil}, [][]byte{nil, part}), context.Canceled)

	// The loan is in the ring, and the part is its owner's again.
	err := ends[1].Transpose(cancelled, [][]byte{make([]byte, len(part)), nil}, [][]byte{nil, nil})
	require.ErrorIs(t, err, context.Canceled)
	require.NotZero(t, ends[1].peers[0].borrowed.token, "the loan has arrived")
	require.EqualValues(t, loanDeclined, ends[1].peers[0].ownAnswer[0])
}
