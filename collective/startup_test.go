package collective

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestTheFallBackFromShmDoesNotHideARankThatHasDied(t *testing.T) {
	const size, victim = 3, 2
	address := ranktest.FreeAddress(t)
	var survivors sync.WaitGroup
	defer survivors.Wait()
	for rank := range victim {
		survivors.Go(func() {
			s := &startup{place: launcher.Place{Rank: rank, Size: size, Address: address}}
			_, err := s.open(t.Context())
			assert.ErrorContains(t, err, "rank 2: rank lost: it left during start-up")
			assert.Equal(t, victim, backend.BlameOf(err).Rank)
		})
	}

	// The victim gets as far as to agree that the ranks share a host.
	meeting, err := tcp.Meet(t.Context(), address, backend.Job{Rank: victim, Size: size})
	require.NoError(t, err)
	defer meeting.Close(nil)
	_, err = meeting.Swap(t.Context(), fmt.Appendf(nil, "%x ", launcher.HostID()))
	require.NoError(t, err)
}
