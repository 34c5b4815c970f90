package kvstore

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
)

// server holds one rank's parts of the keys. Each request is handled on a goroutine of its own. A worker has at most
// one request open for each key, which bounds them.
type server struct {
	cfg     *Config
	rank    int
	workers int
	ctx     context.Context // ends when the store gives up on closing
	stop    context.CancelCauseFunc
	room    *semaphore.Weighted // bytes of scratch memory
	profile profile
	busy    sync.WaitGroup

	mu       sync.Mutex
	parts    map[string]*part
	gone     []error       // by worker: why it makes no more requests
	departed chan struct{} // closed and replaced when gone changes
	stopped  bool

	rateMu sync.Mutex
	rate   string // the last that the updater took from SetLearningRate, or ""
}

// scratchBytes bounds the memory of the rounds being added, unless a single one needs more.
const scratchBytes = 64 << 20

// exchange is a request as the server sees it, from another rank or its own.
type exchange struct {
	*message
	rank int // of the worker
	// body returns the request's data. It may use into, if that has the right length.
	body func(into []byte) ([]byte, error)
	// reply is called once. It returns when nothing reads data any more.
	reply func(data []byte, err error)
}

func newServer(e *engine.Engine, cfg *Config, rank, workers int) *server {
	s := &server{
		cfg: cfg, rank: rank, workers: workers, room: semaphore.NewWeighted(scratchBytes),
		parts: map[string]*part{}, gone: make([]error, workers), departed: make(chan struct{}),
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.profile.Profiler = trace.New(e, trace.Config{Rank: rank})
	return s
}

func (s *server) serve(x *exchange) {
	s.mu.Lock()
	stopped := s.stopped
	if !stopped {
		s.busy.Add(1)
	}
	s.mu.Unlock()
	if stopped {
		go x.reply(nil, ErrClosed)
		return
	}

	replied, reply := false, x.reply
	x.reply = func(data []byte, err error) {
		replied = true
		reply(data, err)
	}
	callback.Go(func(err error) {
		defer s.busy.Done()
		if !replied {
			reply(nil, err)
		}
	}, func() error { return s.handle(x) })
}

// handle may reply with data itself. Otherwise its result is the reply.
func (s *server) handle(x *exchange) error {
	switch {
	case x.rank >= s.workers:
		return fmt.Errorf("rank %d is not a worker", x.rank)
	case x.kind == kindCommand || x.kind == kindBuiltIn:
		return s.command(x)
	case x.kind == kindInit:
		return s.init(x)
	}
	s.mu.Lock()
	p := s.parts[x.key]
	s.mu.Unlock()
	switch {
	case p == nil:
		return fmt.Errorf("%w %q", ErrUnknownKey, x.key)
	case x.kind == kindPull:
		return s.pull(p, x)
	case x.kind == kindGetState || x.kind == kindSetState:
		return s.state(p, x)
	case s.cfg.Mode == Sync && x.kind == kindSkip:
		return s.endRounds(p, x)
	case s.cfg.Mode == Sync && s.workers > 1:
		return s.joinRound(p, x)
	}
	defer s.tick(p, x)
	if x.kind == kindSkip {
		return nil
	}
	return s.apply(p, []*exchange{x})
}

// depart notes that a rank makes no more requests.
func (s *server) depart(rank int, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rank < s.workers && s.gone[rank] == nil {
		s.gone[rank] = cause
		close(s.departed)
		s.departed = make(chan struct{})
	}
}

// await blocks until ready, which runs under mu, says so. It asks again when a worker departs, or again closes.
func (s *server) await(ctx context.Context, ready func() (again <-chan struct{}, ok bool)) error {
	for {
		s.mu.Lock()
		again, ok := ready()
		departed := s.departed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-again:
		case <-departed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *server) awaitWorkers(ctx context.Context) error {
	if err := s.await(ctx, func() (<-chan struct{}, bool) { return nil, !slices.Contains(s.gone, nil) }); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return fmt.Errorf("rank %d has not closed: %w", slices.Index(s.gone, nil), err)
	}
	return nil
}

func (s *server) close(cause error) {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.stop(cause)
	s.busy.Wait()
	s.profile.Stop()
}
