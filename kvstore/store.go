package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sourcegraph/conc"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	// ErrUnknownKey is wrapped by the failure of a call whose key has had no Init.
	ErrUnknownKey = sentinel.New("kvstore.ErrUnknownKey", "unknown key")
	// ErrClosed is the failure of a call made after [Store.Close].
	ErrClosed = sentinel.New("kvstore.ErrClosed", "kvstore is closed")

	errServer = errors.New("this rank is a dedicated server")
)

// Store holds tensors by key. Its methods are safe for concurrent use. It never aliases a caller's tensor.
type Store struct {
	*core
	priority int
}

// core is one rank's end of a store.
//
// The workers agree on each Init, and on each round in Sync mode, through a horovod session, which finds failed inputs,
// mismatches, stalls and lost workers. Only then does data go to the servers, so a round that fails changes nothing on
// any of them. A local store, and each rank in AllReduce mode, is the only worker of a server of its own.
type core struct {
	engine  *engine.Engine
	cfg     Config
	rank    int
	workers int
	servers []int // their ranks
	server  *server
	open    *vars.Var // every op reads it, so that Close can wait for them all

	group       *collective.Group // nil if local
	workerGroup *collective.Group
	session     *horovod.Session // nil with one worker, and on a dedicated server
	links       map[int]*link
	loops       conc.WaitGroup

	mu      sync.Mutex
	entries map[string]*entry
	loads   []int // on worker 0: the bytes that each server has been given
	closed  bool
}

// New returns a store whose ops run on e. With a group, all its ranks call it.
func New(ctx context.Context, e *engine.Engine, cfg Config) (*Store, error) {
	if err := recording.Forbid(ctx, "kvstore.New"); err != nil {
		return nil, err
	}
	c := &core{engine: e, cfg: cfg, workers: 1, open: vars.New("kvstore"), entries: map[string]*entry{}, links: map[int]*link{}}
	if cfg.Group != nil {
		c.rank, c.workers = cfg.Group.Rank(), cfg.Group.Size()
	}
	ranks := c.workers
	err := cfg.check(ranks)
	if e == nil {
		err = errors.New("New needs an engine")
	}
	if c.workers -= cfg.Servers; ranks > 1 {
		err = c.connect(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("kvstore: %w", err)
	}

	if cfg.Mode == AllReduce {
		c.servers, c.server = []int{c.rank}, newServer(e, &c.cfg, c.rank, 1)
	} else {
		for rank := ranks - cmp.Or(cfg.Servers, ranks); rank < ranks; rank++ {
			c.servers = append(c.servers, rank)
		}
		c.server = newServer(e, &c.cfg, c.rank, c.workers)
	}
	c.loads = make([]int, len(c.servers))
	for peer := range ranks {
		if peer != c.rank {
			c.startLink(peer)
		}
	}
	if err := c.startSession(ctx); err != nil {
		return nil, fmt.Errorf("kvstore: %w", errors.Join(err, c.stop(err)))
	}
	return &Store{core: c}, nil
}

// startSession comes after the links have started, since only they end the workers' group if its parent ends.
func (c *core) startSession(ctx context.Context) (err error) {
	if c.workerGroup != nil && c.workers > 1 {
		c.session, err = horovod.New(ctx, c.engine, c.workerGroup, horovod.Config{StallWarning: c.cfg.StallWarning, StallTimeout: c.cfg.StallTimeout})
	}
	return err
}

// connect makes the private groups. A rank whose settings are invalid fails the others too.
func (c *core) connect(ctx context.Context, invalid error) (err error) {
	if c.group, err = c.cfg.Group.Duplicate(ctx); err != nil {
		return cmp.Or(invalid, err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.closeGroups(err))
		}
	}()
	if invalid != nil {
		return invalid
	}
	const protocol = 4
	mine, all := []int32{protocol, int32(c.cfg.Mode), int32(c.cfg.Servers)}, make([]int32, 3*c.group.Size())
	if err := c.group.AllGather(ctx, tensor.BufferOf(all), tensor.BufferOf(mine)); err != nil {
		return err
	}
	describe := func(settings []int32) string {
		return fmt.Sprintf("%v mode with %d servers (protocol %d)", Mode(settings[1]), settings[2], settings[0])
	}
	for rank := range c.group.Size() {
		if theirs := all[3*rank:][:3]; !slices.Equal(all[:3], theirs) {
			return fmt.Errorf("%w: rank 0 has %s, and rank %d %s", collective.ErrMismatch, describe(all), rank, describe(theirs))
		}
	}
	c.workerGroup, err = c.group.Split(ctx, min(c.workers-1-c.rank, 0), -1)
	return err
}

func (c *core) startLink(peer int) {
	l := newLink(c.group, peer)
	l.serve = c.server.serve
	l.finish = func(cause error) {
		if c.cfg.Mode != AllReduce {
			c.server.depart(peer, cause)
		}
	}
	c.links[peer] = l
	c.loops.Go(l.write)
	c.loops.Go(func() {
		l.read(func(cause error) {
			l.finish(cause)
			// The workers' group is a split, which does not end with its parent by itself.
			if c.workerGroup != nil && !c.isLossOfPeer(backend.BlameOf(cause)) {
				_ = c.workerGroup.CloseWithError(cause)
			}
		})
	})
}

// Workers returns the number of workers, which are the first ranks.
func (s *Store) Workers() int { return s.workers }

// IsWorker is false on a dedicated server.
func (s *Store) IsWorker() bool { return s.rank < s.workers }

// WithPriority returns the same store, whose calls go before those of a lower priority.
func (s *Store) WithPriority(priority int) *Store { return &Store{s.core, priority} }

// isLossOfPeer tells the loss of another rank from an abort, and from this rank's own leaving.
func (c *core) isLossOfPeer(blame backend.Blame) bool { return blame.Lost && blame.Rank != c.rank }

// DeadRanks lists the ranks that are gone without having closed the store.
func (s *Store) DeadRanks() (ranks []int) {
	for _, peer := range slices.Sorted(maps.Keys(s.links)) {
		l := s.links[peer]
		l.mu.Lock()
		// An abort that a loss has caused can come before the news of the loss itself.
		if blame := backend.BlameOf(l.failure); !l.bye && (s.isLossOfPeer(blame) || blame.LostRank == peer) {
			ranks = append(ranks, peer)
		}
		l.mu.Unlock()
	}
	return ranks
}

// call sends a request to a server. done is called on another goroutine, unless the server is known to be lost.
func (c *core) call(server int, m message, k *call) {
	if server != c.rank {
		c.links[server].request(m, k)
		return
	}
	c.server.serve(&exchange{
		message: &m, rank: c.ownIndex(),
		body: func([]byte) ([]byte, error) { return k.data, nil },
		reply: func(data []byte, err error) {
			answer := k.into
			if len(answer) != len(data) {
				answer = make([]byte, len(data))
			}
			copy(answer, data)
			k.done(answer, err)
		},
	})
}

// ownIndex is this rank's number among the workers of its own server.
func (c *core) ownIndex() int {
	if c.cfg.Mode == AllReduce {
		return 0
	}
	return c.rank
}
