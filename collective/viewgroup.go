package collective

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/viewgroup"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/meetplan"
	"github.com/varflow/varflow/internal/launch/setting"
)

func init() {
	viewgroup.Complete = completeViewSettings
	viewgroup.Open = func(ctx context.Context, name string, job backend.Job, address string, plan meetplan.Plan) (backend.Backend, error) {
		s := &startup{
			Config: Config{Backend: name, PeerTimeout: job.PeerTimeout},
			place:  launcher.Place{Rank: job.Rank, Size: job.Size, Address: address, Plan: plan},
		}
		return s.openAtMeeting(ctx, job)
	}
}

func completeViewSettings(s viewgroup.Settings) (viewgroup.Settings, error) {
	c := Config{Backend: s.Backend, Interface: s.Interface, Secret: s.Secret, RankOrder: s.RankOrder, TLS: s.TLS, PeerTimeout: s.PeerTimeout}
	c, err := c.withEnvironment(launcher.Place{Size: 1}) // A job of one has no meeting point to read.
	err = cmp.Or(err, readFlightSettings().invalid)
	switch {
	case err != nil:
	case c.Backend == "mpi" || c.Backend == "local":
		err = fmt.Errorf("the %s back end cannot serve a job whose ranks come and go: use shm or tcp, or no rendezvous", c.Backend)
	case c.Backend != "":
		err = Probe(c.Backend)
	}
	if err != nil {
		return s, err
	}
	host, err := setting.Interface(c.Interface)
	return viewgroup.Settings{
		Backend: c.Backend, Interface: host, Secret: c.Secret, RankOrder: c.RankOrder, TLS: c.TLS, PeerTimeout: c.PeerTimeout,
	}, err
}
