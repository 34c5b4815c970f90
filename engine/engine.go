package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/logging"
)

// Engine schedules ops. Its methods are safe for concurrent use. Make one with [New], and [Engine.Close] it.
type Engine struct {
	// Fixed by New.
	log        *zap.Logger
	pools      []*pool // the default pool is first
	poolByName map[string]uint16
	tallies    []*tally
	maxPending uint64
	checked    bool
	labels     bool
	multicore  bool
	serial     *serialGate // nil unless the schedule is Serial
	shuffle    *shuffler   // nil unless the schedule is Shuffle
	outside    *runner     // ends the ops that no worker has taken
	closing    chan struct{}
	abandoned  chan struct{}
	turnstile  chan struct{}

	// Read for every op, and rarely written.
	aborted atomic.Bool
	room    signal // for the pusher that is blocked at maxPending
	_       cpu.Pad

	// Under the graph's lock, which is the push lock.
	graph     dep.Graph
	phase     phase
	roomUntil uint64 // pushes up to this number fit, whatever has ended since
	backlog   uint64 // the ops that were pending when that was worked out
	records   recordStore
	observers []*observer
	watchdog  watchdog
	budget    budget
	_         cpu.Pad

	waiting atomic.Int32 // goroutines in a wait, for whose sake idle workers look for ops more often
	_       cpu.Pad

	idle    signal
	idleAt  atomic.Uint64 // no waiter of idle can find the engine idle before this many ops have ended
	depot   depot
	ledger  ledger
	waiters sync.Pool
	crew    crew
}

type phase uint8

const (
	open     phase = iota
	draining       // Close has been called, and ops may still push
	closed
)

// New starts an engine. It returns once every worker has run its pool's Init.
func New(cfg Config) (*Engine, error) {
	pools, err := cfg.pools()
	if err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	e := &Engine{
		log:        logging.OrStderr(cfg.Logger),
		poolByName: make(map[string]uint16, len(pools)),
		maxPending: uint64(cmp.Or(cfg.MaxPending, defaultMaxPending)),
		checked:    cfg.Checked,
		labels:     cfg.ProfileLabels,
		multicore:  runtime.GOMAXPROCS(0) > 1 && runtime.NumCPU() > 1,
		closing:    make(chan struct{}),
		abandoned:  make(chan struct{}),
		turnstile:  make(chan struct{}, 1),
	}
	if cfg.MaxPending < 0 {
		e.maxPending = math.MaxInt64
	}
	switch cfg.Schedule {
	case Parallel:
	case Serial:
		e.serial = newSerialGate(e)
	case Shuffle:
		e.shuffle = &shuffler{engine: e, seed: cfg.Seed}
	default:
		return nil, fmt.Errorf("engine: unknown schedule %d", cfg.Schedule)
	}
	e.graph.Init()
	e.graph.PushAssignment = e.pushAssignment
	e.ledger.graph = &e.graph
	e.watchdog.init(e, cmp.Or(cfg.StallWarning, defaultStallWarning))
	e.outside = &runner{engine: e, tally: e.newTally()}
	for i, name := range slices.Sorted(maps.Keys(pools)) {
		e.poolByName[name] = uint16(i)
		e.pools = append(e.pools, newPool(e, uint16(i), name, pools[name]))
	}
	if err := e.startWorkers(); err != nil {
		e.stopWorkers()
		e.crew.wait()
		return nil, fmt.Errorf("engine: %w", err)
	}
	return e, nil
}

func (e *Engine) startWorkers() error {
	var started []<-chan error
	for _, p := range e.pools {
		for _, s := range p.seats {
			started = append(started, newWorker(s, false).start())
		}
	}
	var errs []error
	for _, result := range started {
		errs = append(errs, <-result)
	}
	return errors.Join(errs...)
}

// Logger returns the engine's logger, for the libraries that plug into it.
func (e *Engine) Logger() *zap.Logger { return e.log }
