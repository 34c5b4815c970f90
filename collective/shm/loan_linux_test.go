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
)

// swapParts has the two ranks lend each other a part, and checks what arrives.
func swapParts(t *testing.T, ends []*end, salt byte) {
	part := func(rank int) []byte { return bytes.Repeat([]byte{salt + byte(rank)}, minLoanBytes) }
	var ranks sync.WaitGroup
	for rank, e := range ends {
		ranks.Go(func() {
			dst := [][]byte{make([]byte, minLoanBytes), make([]byte, minLoanBytes)}
			assert.NoError(t, e.Transpose(t.Context(), dst, [][]byte{part(rank), part(rank)}))
			assert.True(t, bytes.Equal(part(0), dst[0]) && bytes.Equal(part(1), dst[1]), "rank %d has wrong data", rank)
		})
	}
	ranks.Wait()
}

// lendingRanks lend whatever the processor. The test is skipped where the system forbids loans.
func lendingRanks(t *testing.T, size int) []*end {
	before := loansPay
	loansPay = true
	defer func() { loansPay = before }()
	ends := openRanks(t, size)
	require.True(t, ends[0].Lends())
	probe := loans{pid: os.Getpid(), borrowed: ends[0].lend(ends[0].peers[1].memory)}
	if probe.borrow(make([]byte, 1)) == loanDeclined {
		require.Empty(t, os.Getenv("VARFLOW_TEST_CLUSTER"), "root may read any process")
		t.Skip("this system forbids process_vm_readv")
	}
	return ends
}

func TestADeclinedPartGoesThroughTheRing(t *testing.T) {
	ends := lendingRanks(t, 2)
	ends[0].peers[1].pid = 0 // as if rank 1 were in another namespace
	swapParts(t, ends, 10)
	swapParts(t, ends, 20)
	assert.False(t, ends[0].peers[1].recv.mayLend || ends[1].peers[0].send.mayLend, "both ends have noted it")
	assert.True(t, ends[1].peers[0].recv.mayLend && ends[0].peers[1].send.mayLend, "the other way, loans are taken")
}

func TestNobodyTakesTheLoanOfACallThatHasFailed(t *testing.T) {
	ends := lendingRanks(t, 2)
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

func TestPartsOfAnySizeAreLentOrSent(t *testing.T) {
	const size = 3
	edges := []int{0, 1, minLoanBytes - 1, minLoanBytes, 100_001, maxLoanBytes, maxLoanBytes + 1}
	var ranks sync.WaitGroup
	for rank, e := range lendingRanks(t, size) {
		ranks.Go(func() {
			for step := range 30 {
				// Both ends draw the same part, which differs from step to step.
				part := func(from, to int) []byte {
					source := rand.NewChaCha8([32]byte{byte(step), byte(from), byte(to)})
					data := make([]byte, edges[rand.New(source).IntN(len(edges))])
					_, _ = source.Read(data)
					return data
				}
				var dst, src, want [][]byte
				for peer := range size {
					src, want = append(src, part(rank, peer)), append(want, part(peer, rank))
					dst = append(dst, make([]byte, len(want[peer])))
				}
				assert.NoError(t, e.Transpose(t.Context(), dst, src))
				assert.True(t, slices.EqualFunc(want, dst, bytes.Equal), "rank %d has wrong data in step %d", rank, step)
			}
			for _, p := range e.others {
				assert.True(t, p.send.mayLend && p.lent.token != 0, "rank %d has lent, and was never declined", rank)
			}
		})
	}
	ranks.Wait()
}
