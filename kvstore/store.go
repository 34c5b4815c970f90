package kvstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/server"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/vars"
)

var (
	// ErrUnknownKey is wrapped by the failure of a call whose key has had no Init.
	ErrUnknownKey = server.ErrUnknownKey
	// ErrClosed is the failure of a call made after [Store.Close].
	ErrClosed = sentinel.New("kvstore.ErrClosed", "kvstore is closed")

	errServer = errors.New("this rank is a dedicated server")
)

// Store holds tensors by key. Its methods are safe for concurrent use. It never aliases a caller's tensor.
//
// Any tensor of a call may be on a device. The values that the store holds, and that its updater gets, are in host memory.
type Store struct {
	*core
	priority      int
	keepOnFailure bool
}

// core is one rank's end of a store.
//
// The workers agree on each Init, and on each round, before any data moves. That finds failed inputs, mismatches, stalls
// and lost workers, so a round that fails for one of these changes nothing on any server.
type core struct {
	engine  *engine.Engine
	cfg     Config
	rank    int
	workers int
	mode    mode
	roles   roles
	open    *vars.Var // every op reads it, so that one that writes it comes after them all

	groups      groups
	server      *server.Server
	mesh        *mesh.Mesh
	negotiation *negotiation // nil with one worker, and on a dedicated server

	copies copyQueue
	// copyContext has the store's copies appear in the engine's traces. It never ends.
	copyContext context.Context

	archiveCall chan struct{} // holds a token during a Snapshot, Restore, Save or LoadLatest

	status     statusState
	recorder   *flight.GroupRecorder // nil with one rank
	requestLog *requestLog

	mu     sync.Mutex
	keys   map[string]*key
	loads  []int // on worker 0: the bytes that each server has been given
	closed bool
}

// New returns a store whose ops run on e. With a group, all its ranks call it.
func New(ctx context.Context, e *engine.Engine, cfg Config) (*Store, error) {
	if err := recording.Forbid(ctx, "kvstore.New"); err != nil {
		return nil, err
	}
	if cfg.Group != nil {
		defer liveset.AddStart(live.KindStore, liveset.RankMapOf(cfg.Group), "kvstore.New")()
	}
	c := &core{engine: e, cfg: cfg, open: vars.New("kvstore"), keys: map[string]*key{}, archiveCall: make(chan struct{}, 1)}
	if err := c.start(ctx); err != nil {
		return nil, fmt.Errorf("kvstore: %w", err)
	}
	c.publishStatus()
	return &Store{core: c}, nil
}

// Workers returns the number of workers, which are the first ranks.
func (s *Store) Workers() int { return s.workers }

// IsWorker is false on a dedicated server.
func (s *Store) IsWorker() bool { return s.rank < s.workers }

// WithPriority returns the same store, whose calls go before those of a lower priority.
func (s *Store) WithPriority(priority int) *Store {
	with := *s
	with.priority = priority
	return &with
}

// WithKeepOnFailure returns the same store, whose pulls leave their tensors as they were if their round has failed. So weights
// that are pulled stay good through a step that fails. The pull's op fails all the same, and a scope or WaitAll reports it.
//
// A pull that fails when it has written some of a tensor, as when a server dies or a device faults, does fail the tensor.
func (s *Store) WithKeepOnFailure() *Store {
	with := *s
	with.keepOnFailure = true
	return &with
}

// DeadRanks lists the ranks that are gone without having closed the store.
func (s *Store) DeadRanks() (ranks []int) { return s.mesh.Dead() }
