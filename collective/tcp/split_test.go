package tcp

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/ranktest"
)

// Each rank in turn takes part in a split up to the swap of addresses, and then leaves or aborts.
func TestASplitEndsWhenARankLeavesMidway(t *testing.T) {
	const size = 3
	for quitter := range size {
		for want, quit := range map[error]func(backend.Backend, error){
			backend.ErrAborted:  backend.Backend.Abort,
			backend.ErrRankLost: func(b backend.Backend, cause error) { _ = b.Close(cause) },
		} {
			var ranks, splits sync.WaitGroup
			splits.Add(size)
			for rank, control := range local.New(size) {
				ranks.Go(func() {
					job := backend.Job{Rank: rank, Size: size, Swap: backend.SwapThrough(control), Network: backend.Network{PeerTimeout: time.Hour}}
					b, err := Open(t.Context(), job)
					if !assert.NoError(t, err) {
						return
					}
					if rank == quitter {
						_, err = backend.SwapThrough(b)(t.Context(), []byte(ranktest.FreeAddress(t)+" words"))
						assert.NoError(t, err)
						quit(b, &backend.RankError{Rank: rank, Err: want})
					} else {
						_, err = b.Split(t.Context(), []int{0, 1, 2})
						assert.ErrorIs(t, err, want)
					}
					splits.Done()
					splits.Wait()
					assert.NoError(t, b.Close(io.EOF))
				})
			}
			ranks.Wait()
		}
	}
}
