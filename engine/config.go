package engine

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/internal/schedule"
)

// Config sets an engine up. The zero value is a good default.
type Config struct {
	// Workers is the size of the default pool. 0 means GOMAXPROCS.
	Workers int

	// Pools adds pools that ops can name. The key "" sets the default pool's LockThread, Init and Exit.
	Pools map[string]Pool

	// MaxPending is the number of unfinished ops at which Push blocks. 0 means 65536, and a negative value no limit.
	MaxPending int

	// MaxPendingBytes is a budget for the Bytes that ops state. Push blocks until its op's fit, or nothing else counts.
	// 0 or a negative value means no limit.
	MaxPendingBytes int64

	// Logger receives panics, stall reports and misused callbacks. nil sends them to standard error.
	Logger *zap.Logger

	// StallWarning is how long ops may be pending with none ending before the engine logs who waits for whom.
	// 0 means a minute, and a negative value never.
	StallWarning time.Duration

	// Schedule selects a debugging order, and Seed seeds [Shuffle].
	Schedule Schedule
	Seed     uint64

	// Checked puts the file and line of each push into errors and stall reports, and fails an async op whose done was
	// dropped without being called. It costs about a microsecond a push, and garbage collections while no op ends.
	Checked bool

	// DetectAnomalies fails the first op that writes a NaN or an infinity, with an error that wraps [vars.ErrNotFinite]
	// and names the op, the line of its push, the variable and the element. It checks what an op declares as a
	// [vars.FiniteChecker], such as a tensor. It implies Checked, and costs a pass or two over all that each op writes.
	DetectAnomalies bool

	// ProfileLabels gives each op's body the pprof label "op", with its name.
	ProfileLabels bool
}

// Pool describes a set of workers.
type Pool struct {
	// Workers is their number. 0 means one.
	Workers int

	// LockThread makes each worker keep its OS thread, as CUDA needs. The thread ends with the worker.
	LockThread bool

	// Init runs on each worker before its first op, and an error fails [New]. A worker that stands in for one that
	// waits, or replaces one that called runtime.Goexit, runs it too, with the number of that worker.
	Init func(worker int) error
	// Exit undoes Init. It runs on each worker whose Init has succeeded, after its last op, and Close waits for it.
	// It must not push or wait. If it panics, that is logged.
	Exit func(worker int)
}

// Schedule is the way in which an engine chooses among ready ops. A program that declares its accesses in full gives
// the same values and errors under each.
type Schedule int

const (
	// Parallel is the default.
	Parallel Schedule = iota
	// Serial runs one body at a time, in push order. Only a wait inside an op lets later ops go ahead.
	Serial
	// Shuffle runs the ready ops in an order drawn from Config.Seed, in place of their priorities. With one worker,
	// a seed repeats its order.
	Shuffle
)

const (
	// defaultMaxPending lets a pusher run far ahead, for 16 MiB of tasks.
	defaultMaxPending   = 1 << 16
	defaultStallWarning = time.Minute

	// Both limits fit the packed fields that count workers and pools.
	maxWorkers = 1 << 14
	maxPools   = 1 << 14
)

// pools returns every pool, the default one too, with its size filled in.
func (c *Config) pools() (map[string]Pool, error) {
	if len(c.Pools) > maxPools {
		return nil, fmt.Errorf("%d pools: the limit is %d", len(c.Pools), maxPools)
	}
	main := c.Pools[""]
	if main.Workers != 0 && c.Workers != 0 && main.Workers != c.Workers {
		return nil, fmt.Errorf(`the default pool has two sizes: Workers is %d and Pools[""].Workers is %d`,
			c.Workers, main.Workers)
	}
	main.Workers = cmp.Or(c.Workers, main.Workers, runtime.GOMAXPROCS(0))

	pools := make(map[string]Pool, len(c.Pools)+1)
	maps.Copy(pools, c.Pools)
	pools[""] = main
	for name, p := range pools {
		if p.Workers < 0 || p.Workers > maxWorkers {
			return nil, fmt.Errorf("%s has %d workers: want 0 to %d", describePool(name), p.Workers, maxWorkers)
		}
		p.Workers = cmp.Or(p.Workers, 1)
		pools[name] = p
	}
	return pools, nil
}

func (c *Config) schedule(pools schedule.Pools[task]) (schedule.Schedule[task], error) {
	switch c.Schedule {
	case Parallel:
		return schedule.Parallel[task]{Pools: pools}, nil
	case Serial:
		return schedule.NewSerial(pools), nil
	case Shuffle:
		return schedule.NewShuffle(pools, c.Seed), nil
	default:
		return nil, fmt.Errorf("unknown schedule %d", c.Schedule)
	}
}

func describePool(name string) string {
	if name == "" {
		return "the default pool"
	}
	return fmt.Sprintf("pool %q", name)
}
