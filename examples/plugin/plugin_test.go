package plugin

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/testutil"
)

func TestConformance(t *testing.T) {
	testutil.TestBackend(t, testutil.Plugin{Open: Open, Sizes: []int{1, 3}, Processes: true})
}

// The kit meets this order of events only by chance.
func TestAnEmptyMessageIsSentEvenIfItsReceiverHasLeftByThen(t *testing.T) {
	ranks := openPair(t)
	err := errors.Join(
		ranks[1].Exchange(t.Context(), nil, []backend.Message{{Peer: 0}}),
		ranks[1].Close(backend.Lost(1, io.EOF)),
		ranks[0].Exchange(t.Context(), []backend.Message{{Peer: 1}}, nil),
		ranks[0].Close(backend.Lost(0, io.EOF)))
	if err != nil {
		t.Fatal(err)
	}
}

func openPair(t *testing.T) (ranks [2]backend.Backend) {
	var swapped, opened sync.WaitGroup
	swapped.Add(2)
	paths, errs := make([][]byte, 2), make([]error, 2)
	for rank := range ranks {
		job := backend.Job{Rank: rank, Size: 2}
		job.Swap = func(_ context.Context, mine []byte) ([][]byte, error) {
			paths[rank] = mine
			swapped.Done()
			swapped.Wait()
			return paths, nil
		}
		opened.Go(func() { ranks[rank], errs[rank] = Open(t.Context(), job) })
	}
	opened.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return ranks
}
