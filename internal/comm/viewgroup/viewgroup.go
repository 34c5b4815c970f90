package viewgroup

import (
	"context"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/meetplan"
)

// Settings are the fields of collective.Config that apply to a view.
type Settings struct {
	Backend, Interface, Secret string
	RankOrder, TLS             bool
	PeerTimeout                time.Duration
}

var (
	// Complete fills the empty fields in from the environment, checks them all, and turns Interface into an IP address.
	Complete func(Settings) (Settings, error)

	// Open has the ranks meet rank 0 at address, and opens a back end, which it chooses if name is "". It reads no variable.
	Open func(ctx context.Context, name string, job backend.Job, address string, plan meetplan.Plan) (backend.Backend, error)
)
