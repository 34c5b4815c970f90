package elastic

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/varflow/varflow/elastic/internal/board"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/comm/viewgroup"
	"github.com/varflow/varflow/internal/launch/jobfolder"
	"github.com/varflow/varflow/internal/launch/launcher"
)

// runAtRendezvous is Run for a job whose ranks may change.
func (p *process) runAtRendezvous(ctx context.Context, train func(context.Context, *View) error) error {
	m, err := p.newMembership(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		if errors.Is(err, board.ErrNoJob) {
			rankreport.TellStanding(rankreport.Hopeless)
		}
		return fmt.Errorf("elastic: %w", err)
	}
	// The process is gone only after its checkpoint is written, so no other goes back to an older one meanwhile.
	defer m.closeRendezvous()

	stop := m.liveThroughViews(train)
	var saveErr error
	if stop.Reason == protocol.JobFinished {
		saveErr = p.finalSaveErr
	} else if stop.Saves && p.checkpoints != nil && !p.checkpoints.isWritten(p.currentReplica().Step) {
		saveErr = p.saveState()
	}
	rankreport.TellStanding(standingAfter(stop.Reason))
	switch failure := p.ownFailure(); {
	case failure != nil || stop.Reason == protocol.JobFinished:
		err = failure
	case stop.Reason == protocol.Left:
		err = context.Cause(ctx)
	default:
		err = fmt.Errorf("elastic: %w", stopError(&stop, p.cfg.RegroupTimeout, m.outage))
	}
	return withSaveError(err, saveErr)
}

func standingAfter(why protocol.StopReason) rankreport.Standing {
	switch why {
	case protocol.JobFinished:
		return rankreport.Finished
	case protocol.TooLate:
		return rankreport.TooLate
	case protocol.JobFailed, protocol.StateLost, protocol.TooFewRanks, protocol.SilentHolders, protocol.NoRendezvous:
		return rankreport.Hopeless // After one of these time-outs, a replacement would only wait as long again.
	}
	return rankreport.Working
}

// newMembership connects to the rendezvous, and checks that this process fits the job there.
func (p *process) newMembership(ctx context.Context) (*membership, error) {
	settings, err := p.groupSettings()
	if err != nil {
		return nil, err
	}
	self, err := p.joinRequest(settings)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(settings.PeerTimeout, protocol.DefaultPeerTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, p.cfg.RegroupTimeout, fmt.Errorf("no answer in %v", p.cfg.RegroupTimeout))
	defer cancel()
	slow := time.AfterFunc(timeout, func() { p.log.Warn("the rendezvous does not answer yet") })
	defer slow.Stop()

	r, err := rendezvous.Open(ctx, p.cfg.Rendezvous, rendezvous.Config{ProcessID: self.ID, PeerTimeout: timeout})
	if err != nil {
		return nil, err
	}
	b, err := p.openBoard(ctx, r, settings, self.Host)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot join at the rendezvous: %w", err), r.Close())
	}
	return &membership{
		process: p, rendezvous: r, board: b, settings: settings,
		first: make(chan *View, 1), drains: make(chan *View, 1),
		machine: protocol.New(protocol.Config{
			Self: self, RegroupTimeout: p.cfg.RegroupTimeout, StepAttempts: p.cfg.StepAttempts, HasCheckpoints: p.checkpoints != nil,
		}),
	}, nil
}

// openBoard takes the secret that a folder keeps, unless the process has been given one.
func (p *process) openBoard(ctx context.Context, r rendezvous.Rendezvous, settings viewgroup.Settings, host string) (_ *board.Board, err error) {
	secret := settings.Secret
	if dir, isFolder := jobfolder.Path(p.cfg.Rendezvous); isFolder && secret == "" {
		if secret, err = jobfolder.Secret(dir); err != nil {
			return nil, err
		}
	}
	if settings.TLS && secret == "" {
		return nil, errors.New("TLS needs the job's secret: set VARFLOW_SECRET")
	}
	own := board.Job{State: p.state.describe(), Host: host, TLS: settings.TLS, HasCheckpoints: p.checkpoints != nil}
	if p.cfg.JoinOnly {
		return board.Join(ctx, r, secret, own)
	}
	return board.Open(ctx, r, secret, own)
}

func (p *process) groupSettings() (viewgroup.Settings, error) {
	g := &p.cfg.Group
	return viewgroup.Complete(viewgroup.Settings{
		Backend: g.Backend, Interface: g.Interface, Secret: g.Secret, RankOrder: g.RankOrder, TLS: g.TLS, PeerTimeout: g.PeerTimeout,
	})
}

// idLength gives 80 random bits, and keeps a view's record short.
const idLength = 16

// joinRequest puts a process that no launcher has started after those that one has.
func (p *process) joinRequest(settings viewgroup.Settings) (protocol.JoinRequest, error) {
	a := protocol.JoinRequest{
		Process: protocol.Process{ID: rand.Text()[:idLength], Host: hostID(), Order: math.MaxInt32},
		Settings: protocol.Settings{
			MinRanks: p.cfg.MinRanks, MaxRanks: p.cfg.MaxRanks, Backend: settings.Backend, PeerTimeout: settings.PeerTimeout,
		},
	}
	place, err := launcher.Detect(os.Getenv)
	if place.Launcher != "" && place.Obstacle == nil {
		a.Order, a.Expected = place.Rank, max(place.Size, place.MinSize)
	}
	return a, err
}
