package horovod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/tensor"
)

// Session is one rank's end of a stream of named collectives. Its methods are safe for concurrent use, though calls
// that share a name need an order, to be matched by.
type Session struct {
	// Everything under mu is driven by events: an op's turn, a frame from a peer, the end of a batch. Each calls into the
	// machine and then flush. One goroutine for each direction of each link moves frames, and one carries out the batches.

	engine *engine.Engine
	cfg    Config
	// Private duplicates, so that the ranks can negotiate the next batch while one travels.
	control, data *collective.Group
	epoch         time.Time
	loops         conc.WaitGroup
	timeline      timeline
	fusion        []byte // the executor's own

	mu       sync.Mutex
	changed  sync.Cond // for the executor
	machine  *match.Machine
	book     book
	links    map[int]*link
	batches  [][]task // the first is being carried out
	timer    *time.Timer
	ticking  bool
	closing  bool
	leaving  bool  // the machine knows that nothing more will be offered
	failure  error // of every use not yet decided; once set, the loops wind down
	finished chan struct{}

	// For Join, and under mu too.
	progress       progress
	unflushed      map[*Optimizer]bool // those with passes that wait
	joining        *joining            // from a call of Join until all ranks have joined
	unreturnedJoin *joining            // from then until a call of Join returns it, or this rank goes on to other calls
}

// protocol is checked by New. It changes with the meaning of any message.
const protocol = 2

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
	s := &Session{
		engine: e, cfg: cfg, epoch: time.Now(), links: map[int]*link{}, finished: make(chan struct{}), unflushed: map[*Optimizer]bool{},
	}
	s.cfg.Logger = cmp.Or(cfg.Logger, e.Logger())
	s.changed.L = &s.mu
	if err := s.connect(ctx, g); err != nil {
		return nil, fmt.Errorf("horovod: %w", err)
	}
	if err := s.timeline.start(ctx, e, s.data, cfg.Profiler); err != nil {
		return nil, errors.Join(fmt.Errorf("horovod: %w", err), s.control.CloseWithError(err), s.data.CloseWithError(err))
	}
	s.machine = match.New(match.Config{
		Rank: g.Rank(), Size: g.Size(), Fanout: match.Fanout, Warning: s.cfg.StallWarning, Timeout: s.cfg.StallTimeout,
	})
	for _, peer := range s.machine.Peers() {
		s.links[peer] = &link{peer: peer, wake: make(chan struct{}, 1)}
	}
	go s.run()
	return s, nil
}

func (s *Session) connect(ctx context.Context, g *collective.Group) (err error) {
	if s.control, err = g.Duplicate(ctx); err != nil {
		return err
	}
	versions := []int32{protocol, -protocol}
	buf := tensor.BufferOf(versions)
	if err = s.control.AllReduce(ctx, buf, buf, collective.Max); err == nil && versions[0] != -versions[1] {
		err = fmt.Errorf("%w: the ranks speak versions %d and %d of its protocol", collective.ErrMismatch, -versions[1], versions[0])
	}
	if err == nil {
		s.data, err = g.Duplicate(ctx)
	}
	if err != nil {
		return errors.Join(err, s.control.CloseWithError(err))
	}
	return nil
}

// run owns the session's goroutines. The control group closes only after the writers have sent every decision, and the
// data group after the executor has carried them out, so a rank that leaves takes nothing from the others.
func (s *Session) run() {
	defer close(s.finished)
	var writers conc.WaitGroup
	for _, l := range s.links {
		writers.Go(func() { s.write(l) })
		s.loops.Go(func() { s.read(l) })
	}
	s.loops.Go(func() {
		cause := s.execute()
		_ = s.data.CloseWithError(cause) // the ops have their errors, and the peers hear cause
	})
	writers.Wait()
	s.mu.Lock()
	for s.failure == nil {
		s.changed.Wait()
	}
	s.mu.Unlock()
	_ = s.control.CloseWithError(s.failure)
	s.loops.Wait()
}

// Rank is this rank's number in the session's group.
func (s *Session) Rank() int { return s.control.Rank() }

// Size is the number of ranks.
func (s *Session) Size() int { return s.control.Size() }

// Err returns nil until this rank learns that the session has ended, and then why: a lost rank, an abort, or
// [ErrClosed]. It tells a step that has failed, and may be followed by another, from a job that cannot go on.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing && s.failure != nil {
		return ErrClosed
	}
	return s.failure
}

// Close waits for the calls made so far, and leaves the session. The other ranks' uses that lack this rank fail at
// once with collective.ErrRankLost, so ranks may close in any order. The errors of the calls stay with the engine.
//
// If ctx ends first, the calls that are left fail, and the error names them.
func (s *Session) Close(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Session.Close"); err != nil {
		return err
	}
	err := s.leave(ctx)
	return errors.Join(err, s.timeline.close(ctx))
}

func (s *Session) leave(ctx context.Context) error {
	s.mu.Lock()
	s.closing = true
	s.flush()
	s.mu.Unlock()
	select {
	case <-s.finished:
		return nil
	case <-ctx.Done():
	}

	s.mu.Lock()
	names := s.book.names()
	err := fmt.Errorf("horovod: Close gave up on %q: %w", names, context.Cause(ctx))
	idle := len(names) == 0 && len(s.batches) == 0
	s.fail(backend.Lost(s.Rank(), err))
	s.mu.Unlock()
	_, _ = s.control.CloseWithError(s.failure), s.data.CloseWithError(s.failure)
	<-s.finished
	if idle {
		return nil
	}
	return err
}
