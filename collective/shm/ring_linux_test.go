package shm

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

func pair(t *testing.T) [2]*end { return [2]*end(openRanks(t, 2)) }

// openRanks opens all the ranks of a group in this process.
func openRanks(t *testing.T, size int) []*end {
	ends := make([]*end, size)
	var ranks sync.WaitGroup
	for rank, bootstrap := range local.New(size) {
		ranks.Go(func() {
			b, err := Open(t.Context(), backend.Job{Rank: rank, Size: size, Swap: backend.SwapThrough(bootstrap)})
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
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // so that a failed test does not wait for a sender on a full ring
	sender.Go(func() {
		for _, size := range sizes {
			assert.NoError(t, ends[0].Exchange(ctx, []backend.Message{{Peer: 1, Data: ones[:size]}}, nil))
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

func TestOneRankReducesALargeBufferIntoAnother(t *testing.T) {
	src, dst := make([]float32, streamingBytes/4), make([]float32, streamingBytes/4)
	src[len(src)-1] = 7
	require.NoError(t, openRanks(t, 1)[0].AllReduce(t.Context(), tensor.BufferOf(dst), tensor.BufferOf(src), backend.Sum))
	require.True(t, slices.Equal(src, dst))
}
