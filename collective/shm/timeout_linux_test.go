package shm_test

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/shm"
)

func TestTheRanksTakeTheShortestTimeoutThatIsSet(t *testing.T) {
	for want, timeouts := range map[time.Duration][]time.Duration{
		0:           {0, 0, 0},
		time.Hour:   {0, 0, time.Hour},
		time.Minute: {time.Hour, -1, time.Minute},
	} {
		var ranks sync.WaitGroup
		for rank, startup := range local.New(len(timeouts)) {
			ranks.Go(func() {
				job := backend.Job{Rank: rank, Size: len(timeouts), Swap: backend.SwapThrough(startup)}
				job.PeerTimeout = timeouts[rank]
				parent, err := shm.Open(t.Context(), job)
				if !assert.NoError(t, err) {
					return
				}
				defer func() { assert.NoError(t, parent.Close(io.EOF)) }()
				assert.Equal(t, want, shm.PeerTimeoutOf(parent))

				// The rank that set the time-out is not in the first of the two splits.
				split, err := parent.Split(t.Context(), [][]int{{0, 1}, {0, 1}, {2}}[rank])
				if assert.NoError(t, err) {
					assert.Equal(t, want, shm.PeerTimeoutOf(split))
					assert.NoError(t, split.Close(io.EOF))
				}
			})
		}
		ranks.Wait()
	}
}

// The plugin passes its job on unchanged, which shows what Init has given it.
func init() { backend.Register("plugin", backend.Driver{Open: shm.Open}) }

func TestInitGivesShmOnlyATimeoutThatTheUserHasSet(t *testing.T) {
	t.Setenv("VARFLOW_RANK", "0")
	t.Setenv("VARFLOW_SIZE", "1")
	for _, c := range []struct {
		config   collective.Config
		variable string
		want     time.Duration
	}{
		{config: collective.Config{}, want: 0},
		{config: collective.Config{Backend: "shm"}, want: 0},
		{config: collective.Config{Backend: "plugin"}, want: backend.DefaultPeerTimeout},
		{config: collective.Config{PeerTimeout: backend.DefaultPeerTimeout}, want: backend.DefaultPeerTimeout},
		{config: collective.Config{Backend: "shm"}, variable: "1m", want: time.Minute},
	} {
		t.Setenv("VARFLOW_PEER_TIMEOUT", c.variable)
		g, err := collective.Init(t.Context(), c.config)
		require.NoError(t, err)
		assert.Equal(t, c.want, shm.PeerTimeoutOf(g.Backend()), "%+v", c)
		require.NoError(t, g.Close())
	}
}
