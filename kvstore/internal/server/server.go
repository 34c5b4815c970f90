package server

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/tensor"
)

// ErrUnknownKey is kvstore.ErrUnknownKey.
var ErrUnknownKey = sentinel.New("kvstore.ErrUnknownKey", "unknown key")

// Config sets a server up. kvstore.Config explains the fields that it shares with this.
type Config struct {
	Engine *engine.Engine
	Rank   int
	// FirstWorker and Workers say which ranks it serves.
	FirstWorker, Workers int

	Updater      Updater
	FillTable    func(ctx context.Context, key string, firstRow int, rows *tensor.Tensor) error
	MaxStaleness int
	Commands     map[string]func(ctx context.Context, body []byte) ([]byte, error)
	// Folder has Config.Dir, and the ranks that save and load there together.
	Folder pieces.Folder

	// KeepsRunners has idle runners wait for work until Stop. Otherwise they exit, for a store that may never be closed.
	KeepsRunners bool
	// Flight is where it keeps its log, or nil.
	Flight *flight.GroupRecorder
}

// Server is safe for concurrent use. It is a [mesh.Server].
type Server struct {
	cfg     Config
	ctx     context.Context // of the user's code; it ends at Stop
	cancel  context.CancelCauseFunc
	scratch scratch.Pool
	allGone chan struct{} // closed once all workers have departed

	profile    profile
	rate       rate
	checkpoint atomic.Pointer[Checkpoint]
	commands   sync.WaitGroup

	mu              sync.Mutex
	machine         *rounds.Machine[request, taskState]
	log             *flight.Log
	keys            map[string]*key
	stopped         error
	checkpointCalls int      // that are under way
	requests        int      // for keys, so far
	updates         []Update // that are under way, so at most one for each runner
	updatesBegun    int
	runners
}

type (
	task = rounds.Task[request, taskState]

	// request is what the server keeps with each request in the machine.
	request struct {
		mesh.Incoming
		key *key
	}
)

// key is what a server has of a key that outlives its Inits. A holding lasts from one Init to the next.
type key struct {
	name    string
	state   *rounds.Key[request, taskState]
	holding atomic.Pointer[holding] // nil while it has no share
	wasHeld bool                    // so the updater may have state for it; belongs to the task that has the key
}

// holding is the share of a key that an Init has given to a server.
type holding struct {
	layout      layout.Layout // of the whole key
	share       layout.Share
	storedShape []int // a vector's, unless the share is the whole key
	takesRows   bool  // the updater does

	// isAsPulled says that no update has come since the last pull for a snapshot.
	isAsPulled atomic.Bool

	// These belong to the task that has the key.
	stored  *tensor.Tensor
	failure error // until the next Init
}

// New returns a server with no keys, and no goroutines yet.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, keys: map[string]*key{}, allGone: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.profile.Profiler = trace.New(cfg.Engine, trace.Config{Rank: cfg.Rank})
	maxApplies := max(runtime.GOMAXPROCS(0), minApplies)
	s.machine = rounds.New(rounds.Config[request, taskState]{
		Workers: cfg.Workers, Room: scratch.Budget, MaxApplies: maxApplies, MaxStaleness: cfg.MaxStaleness, Plan: s.plan,
		Opened: s.logTaskLocked,
	})
	s.log = cfg.Flight.NewLog(flight.LogConfig{Kind: flight.Server, Length: keptTasks, Lock: &s.mu})
	// One runner more than can be inside the updater, so that pulls are answered however long that takes.
	s.runners = runners{limit: maxApplies + 1, waitForWork: cfg.KeepsRunners}
	s.workReady.L, s.exited.L = &s.mu, &s.mu
	return s
}

// workerOf returns the number that a rank has among this server's workers.
func (s *Server) workerOf(rank int) (worker int, ok bool) {
	worker = rank - s.cfg.FirstWorker
	return worker, worker >= 0 && worker < s.cfg.Workers
}

// Serve implements [mesh.Server].
func (s *Server) Serve(r mesh.Incoming) {
	worker, ok := s.workerOf(r.Rank)
	if !ok {
		r.Fail(fmt.Errorf("rank %d is not a worker", r.Rank))
		return
	}
	facts := &rounds.Request[request]{Worker: worker, Priority: r.Priority, Value: request{Incoming: r}}
	switch ask := r.Ask.(type) {
	case *protocol.Push:
		facts.Serial, facts.Clock, facts.Writes, facts.Reads = ask.Serial, ask.Clock, true, ask.Pulls
		s.arrive(ask.Key, facts)
	case *protocol.StoreSum:
		facts.Serial, facts.Writes = ask.Serial, true
		s.arrive(ask.Key, facts)
	case *protocol.Pull:
		facts.Clock, facts.Reads = ask.Clock, true
		s.arrive(ask.Key, facts)
	case *protocol.Init:
		facts.Serial, facts.Writes, facts.Restarts = ask.Serial, true, true
		s.arrive(ask.Key, facts)
	case *protocol.Drop:
		facts.Serial, facts.Writes, facts.Restarts = ask.Serial, true, true
		s.arrive(ask.Key, facts)
	case *protocol.SetState:
		facts.Serial, facts.Writes = ask.Serial, true
		s.arrive(ask.Key, facts)
	case *protocol.GetState:
		facts.Reads = true
		s.arrive(ask.Key, facts)
	case *protocol.Skip:
		s.skip(ask, worker)
		r.Reply(nil, nil)
	default:
		s.startCommand(r)
	}
}

func (s *Server) arrive(name string, r *rounds.Request[request]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.keys[name]
	if k == nil {
		k = &key{name: name, state: s.machine.NewKey()}
		s.keys[name] = k
	}
	s.requests++
	r.Value.key = k
	s.machine.Arrive(k.state, r)
	s.wakeRunnerLocked()
}

func (s *Server) skip(ask *protocol.Skip, worker int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.keys[ask.Key]; k != nil {
		s.machine.Count(k.state, worker, ask.Clock)
		s.wakeRunnerLocked()
	}
}

// Depart implements [mesh.Server].
func (s *Server) Depart(rank int, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if worker, ok := s.workerOf(rank); ok {
		s.departLocked(worker, cause)
	}
}

func (s *Server) departLocked(worker int, cause error) {
	if s.machine.AllGone() {
		return
	}
	s.machine.Depart(worker, cause)
	s.wakeRunnerLocked()
	if s.machine.AllGone() {
		close(s.allGone)
	}
}

// EndRounds implements [mesh.Server].
func (s *Server) EndRounds(last int, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.EndRounds(last, cause)
	s.wakeRunnerLocked()
}

// Awaited implements [mesh.Server].
func (s *Server) Awaited() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	ranks := s.machine.Awaited()
	for i := range ranks {
		ranks[i] += s.cfg.FirstWorker
	}
	return append(ranks, s.checkpointPeersLocked()...)
}

// AwaitWorkers waits until all workers have departed.
func (s *Server) AwaitWorkers(ctx context.Context) error {
	select {
	case <-s.allGone:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if present := s.machine.Present(); len(present) > 0 {
		return fmt.Errorf("rank %d has not closed: %w", s.cfg.FirstWorker+present[0], context.Cause(ctx))
	}
	return nil
}

// Stop fails the requests that wait for others, and those that come later. It returns when the rest have been answered.
// The links must have ended, so that no step waits for one.
func (s *Server) Stop(cause error) {
	s.cancel(cause)
	s.mu.Lock()
	s.stopped = cause
	for worker := range s.cfg.Workers {
		s.departLocked(worker, cause)
	}
	s.stopRunnersLocked()
	s.mu.Unlock()

	s.commands.Wait()
	s.CloseCheckpoint()
	s.profile.Stop()
	s.log.Close()
}
