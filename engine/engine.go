package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/internal/deadlock"
	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/ledger"
	"github.com/varflow/varflow/engine/internal/schedule"
	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/engine/internal/wake"
	"github.com/varflow/varflow/engine/internal/watchdog"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/logging"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/devicework"
)

// # Finding your way
//
// An [op] says what is to be done, and a [task] is one run of it. A task is pushed (push.go) or replayed (replay.go), waits
// in the graph of package dep, is sent to a pool (dispatch.go), is found by a worker (search.go), is judged (turn.go), runs
// (run.go) and ends (end.go). Read those first, although most ops take two short ways through them: pushfast.go and
// streak.go. Waits begin in waiter.go. docs/architecture.md has a glossary.
//
// # Lock order
//
// A goroutine takes these locks only from top to bottom. No user's code runs under any of them.
//
//  1. snapshot.Ration's
//  2. the push lock, which is Engine.deps
//  3. the schedule's, or that of a tree of scopes
//  4. workerSlot.mu, or runner.mu
//  5. a shared oplog.Appender's, and under that its Log's
//  6. all others, under which no further lock is taken: taskSync.mu, and those of the queues, the idle workers, the free
//     list, a plan, the ledgers, the signals, the budget, the deadlock detector and the two lists of goroutines
//
// A recorder's lock is apart from all these. workerSlot.startMu comes before them, and is held while a pool's Init runs.
//
// In the common case an op takes the push lock when it is pushed, and then only that of the free list, once in 64 ops.

// Engine schedules ops. Its methods are safe for concurrent use. Make one with [New], and [Engine.Close] it.
type Engine struct {
	// Fixed by New.
	log              *zap.Logger
	pools            []*pool // the default pool is first
	poolByName       map[string]uint16
	cleanupPool      *pool   // see dispatch.go
	outside          *runner // ends the ops that no worker has taken
	tallies          tallies
	schedule         schedule.Schedule[task]
	taskFlags        taskFlags // those that the settings give every task
	mayPushFast      bool      // the schedule is Parallel, and Checked and ProfileLabels are off
	checked          bool
	detectsAnomalies bool
	started          time.Time
	multicore        bool
	ledger           *ledger.Ledger
	deadlocks        *deadlock.Detector
	closing          chan struct{} // closed when Close is called
	abandoned        chan struct{} // closed when Close has given up, which releases the waits

	// Read for every op, and rarely written.
	aborted atomic.Bool // Close has given up, so ops fail unrun
	limits  limits
	_       cpu.Pad

	// Under the push lock.
	deps      dep.Graph
	phase     phase
	roomUntil uint64 // pushes up to this number fit, whatever has ended since
	observers []*observer
	logExtra  *taskExtra // what tasks share while the engine has logs of ops, or else nil; see oplog.go
	watchdog  watchdog.Watchdog
	reclaimer reclaimer
	tasks     taskStore
	_         cpu.Pad

	waiting atomic.Int32 // goroutines in a wait, for whose sake idle workers look for ops more often
	_       cpu.Pad

	idle             wake.Signal
	idleAt           atomic.Uint64 // no sleeper of idle can find the engine idle before this many ops have ended
	waiters          sync.Pool
	opGoroutines     goroutineIndex
	snapshots        snapshot.Ration
	goroutines       goroutine.Group
	deviceLogs       devicework.Logs
	failureListeners sync.Map // has a *func() as the key for each; see oplog.Source
	stallListeners   sync.Map // likewise, with a *func(reason string)
	status           statusState
}

// New starts an engine. It returns once every worker has run its pool's Init.
func New(cfg Config) (*Engine, error) {
	pools, err := cfg.pools()
	if err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	e := &Engine{
		log:        logging.OrStderr(cfg.Logger),
		poolByName: make(map[string]uint16, len(pools)),
		checked:    cfg.Checked || cfg.DetectAnomalies,
		multicore:  runtime.GOMAXPROCS(0) > 1 && runtime.NumCPU() > 1,
		started:    time.Now(),
		closing:    make(chan struct{}),
		abandoned:  make(chan struct{}),
	}
	if e.schedule, err = cfg.schedule(queuer{e}); err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	if e.schedule.TakesOps() {
		e.taskFlags |= taskScheduled
	}
	if cfg.ProfileLabels {
		e.taskFlags |= taskLabelled
	}
	e.mayPushFast = e.taskFlags == 0 && !e.checked
	e.detectsAnomalies = cfg.DetectAnomalies
	e.deps.Init()
	e.deps.PushAssignment = e.pushAssignment
	e.limits.init(&cfg)
	e.ledger = ledger.New(&e.deps)
	e.deadlocks = deadlock.New(e.snapshot)
	e.initWatchdog(cmp.Or(cfg.StallWarning, defaultStallWarning))

	e.outside = &runner{engine: e, tally: e.tallies.add()}
	for i, name := range slices.Sorted(maps.Keys(pools)) {
		e.poolByName[name] = uint16(i)
		e.pools = append(e.pools, newPool(e, uint16(i), name, pools[name]))
	}
	e.cleanupPool = newCleanupPool(e)
	if err := e.startWorkers(); err != nil {
		e.stopWorkers()
		e.goroutines.Wait()
		return nil, fmt.Errorf("engine: %w", err)
	}
	e.publishStatus()
	if e.detectsAnomalies {
		anomaly.Acquire()
	}
	return e, nil
}

func (e *Engine) startWorkers() error {
	var started []<-chan error
	for _, p := range e.pools {
		for _, s := range p.slots {
			started = append(started, s.owner.start())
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
