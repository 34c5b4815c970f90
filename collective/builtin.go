package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/sched/recording"
)

// OpenBuiltIn is a backend.Factory that chooses as [Init] does where no back end is named: shm if the ranks share a host's
// memory, and otherwise tcp. It is the usual host back end of a [backend.Library].
func OpenBuiltIn(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if err := recording.Forbid(ctx, "collective.OpenBuiltIn"); err != nil {
		return nil, err
	}
	s := new(startup)
	if job.PeerTimeout != backend.DefaultPeerTimeout {
		s.PeerTimeout = job.PeerTimeout // Init fills the default in, and shm is to have only a limit that the user has set.
	}
	return s.openAgreed(ctx, job)
}
