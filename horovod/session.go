package horovod

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/status/live"
)

// Session is one rank's end of a stream of named collectives. Its methods are safe for concurrent use, though calls
// that share a name need an order, to be matched by.
type Session struct {
	// A method fills in a request and pushes its op (call.go). At the op's turn the negotiator is offered the call. It agrees
	// with the other ranks on batches of uses, and the executor carries those out and ends their ops. The session's state
	// is the negotiator's.

	engine     *engine.Engine
	cfg        Config
	negotiator *agree.Negotiator[call]
	executor   *executor
	timeline   timeline

	work      workSinceJoin
	unflushed optimizerSet
	status    statusState
}

// New starts a session. All ranks of g call it. The session does not use g afterwards, but ends if g is closed or
// aborted.
func New(ctx context.Context, e *engine.Engine, g *collective.Group, cfg Config) (*Session, error) {
	if err := recording.Forbid(ctx, "horovod.New"); err != nil {
		return nil, err
	}
	if e == nil || g == nil {
		return nil, errors.New("horovod: New needs an engine and a group")
	}
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("horovod: %w", err)
	}
	defer liveset.AddStart(live.KindSession, liveset.RankMapOf(g), "horovod.New")()
	s := &Session{engine: e, cfg: cfg}
	s.cfg.Logger = cmp.Or(cfg.Logger, e.Logger())

	s.negotiator, err = agree.Open(ctx, g, agree.Config[call]{
		Limits:     agree.Limits{Warning: cfg.StallWarning, Timeout: cfg.StallTimeout},
		BatchBytes: cfg.FusionThreshold,
		Logger:     s.cfg.Logger,
		Context:    devicework.WithEngine(context.Background(), e),
		Closed:     ErrClosed,
		Left:       errLeft,
		End:        s.endOutsideBatch,
		Contrast:   contrast,
		Agreed:     s.timeline.agreed,
		LogKind:    flight.Session,
		Engine:     e,
		Describe:   describeInFull,

		DetectsAnomalies: anomaly.DetectedBy(e),
	})
	if err != nil {
		return nil, fmt.Errorf("horovod: %w", err)
	}
	if err := s.timeline.start(ctx, s, g); err != nil {
		s.negotiator.Abandon(err)
		return nil, fmt.Errorf("horovod: %w", err)
	}
	s.executor = startExecutor(s.negotiator, &s.timeline, &s.work)
	s.publishStatus(g)
	return s, nil
}

// Rank is this rank's number in the session's group.
func (s *Session) Rank() int { return s.negotiator.Rank() }

// Size is the number of ranks.
func (s *Session) Size() int { return s.negotiator.Size() }

// Err returns nil until this rank learns that the session has ended, and then why: a lost rank, an abort, or
// [ErrClosed]. It tells a step that has failed, and may be followed by another, from a job that cannot go on.
func (s *Session) Err() error { return s.negotiator.Err() }

// Close waits for the calls made so far, and leaves the session. The other ranks' uses that lack this rank fail at
// once with collective.ErrRankLost, so ranks may close in any order. The errors of the calls stay with the engine.
//
// If ctx ends first, the calls that are left fail, and the error names them.
func (s *Session) Close(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Session.Close"); err != nil {
		return err
	}
	defer s.status.entry.Remove()
	err := s.negotiator.Close(ctx)
	if err != nil {
		err = fmt.Errorf("horovod: %w", err)
	}
	s.executor.running.Wait()
	return errors.Join(err, s.timeline.close(ctx))
}
