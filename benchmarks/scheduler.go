package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Scheduler is something to measure. Start prepares it for a workload, outside the timing.
type Scheduler struct {
	Name  string
	Start func(w Workload, workers int) (Runner, error)
}

// Runner is a started scheduler. One goroutine calls its methods.
type Runner interface {
	// Push schedules the workload's op with this index, after the earlier ops that it conflicts with.
	Push(op int)
	// Wait returns when every op pushed has run.
	Wait() error
	Close() error
}

// withRunner starts s, calls use, and closes s. It trusts the scheduler and the workload.
func withRunner(s Scheduler, w Workload, workers int, use func(Runner) error) error {
	if err := checkWorkers(workers); err != nil {
		return err
	}
	if s.Start == nil {
		return fmt.Errorf("the scheduler %q has no Start", s.Name)
	}
	r, err := s.Start(w, workers)
	if err != nil {
		return err
	}
	if r == nil {
		return fmt.Errorf("the Start of the scheduler %q has returned no runner and no error", s.Name)
	}
	return errors.Join(use(r), r.Close())
}

func checkWorkers(workers int) error {
	if workers < 1 {
		return fmt.Errorf("%d workers: want at least one", workers)
	}
	return nil
}

// Schedulers returns the engine, with its defaults, and then the three baselines.
func Schedulers() []Scheduler {
	return []Scheduler{Engine(engine.Config{}), GoroutinePerOp(), ChannelPool(), ConcPool()}
}

// Engine is varflow's engine. The number of workers replaces that of cfg, and so do the sizes of the workload's Pools.
func Engine(cfg engine.Config) Scheduler {
	return Scheduler{"varflow", func(w Workload, workers int) (Runner, error) {
		r, err := startEngine(cfg, w, workers)
		if err != nil {
			return nil, err
		}
		return r, nil
	}}
}

func startEngine(cfg engine.Config, w Workload, workers int) (*engineRunner, error) {
	cfg.Workers = workers
	pools := make(map[string]engine.Pool)
	maps.Copy(pools, cfg.Pools)
	for name, size := range w.Pools {
		pool := pools[name]
		pool.Workers = size
		pools[name] = pool
	}
	cfg.Pools = pools
	e, err := engine.New(cfg)
	if err != nil {
		return nil, err
	}
	r := &engineRunner{engine: e, ctx: context.Background(), pushes: make([]push, 0, len(w.Ops))}
	variables := make([]vars.Var, w.Vars())
	for _, op := range w.Ops {
		p := push{run: func(context.Context) error { return nil }}
		if run := op.Run; run != nil {
			p.run = func(context.Context) error {
				run()
				return nil
			}
		}
		if op.Async != nil || op.Priority != 0 || op.Pool != "" {
			p.full = fullOp(op, p.run)
		}
		p.access = make([]vars.Access, 0, len(op.Reads)+len(op.Writes))
		for _, v := range op.Reads {
			p.access = append(p.access, vars.Read(&variables[v]))
		}
		for _, v := range op.Writes {
			p.access = append(p.access, vars.Write(&variables[v]))
		}
		r.pushes = append(r.pushes, p)
	}
	return r, nil
}

func fullOp(op Op, run func(context.Context) error) *ops.Op {
	full := &ops.Op{Name: "op", Priority: op.Priority, Pool: op.Pool}
	if async := op.Async; async != nil {
		full.Async = func(_ context.Context, done callback.Done) { async(func() { done(nil) }) }
	} else {
		full.Run = run
	}
	return full
}

type engineRunner struct {
	engine *engine.Engine
	ctx    context.Context
	pushes []push
}

type push struct {
	run    func(context.Context) error
	access []vars.Access
	// full is set for an op that is more than its run. It lies apart, since a large table would add cache misses to the
	// time of every push.
	full *ops.Op
}

func (r *engineRunner) Push(op int) {
	p := &r.pushes[op]
	if p.full != nil {
		r.engine.Push(r.ctx, *p.full, p.access...)
		return
	}
	r.engine.Push(r.ctx, ops.Op{Name: "op", Run: p.run}, p.access...)
}

func (r *engineRunner) Wait() error { return r.engine.WaitAll(r.ctx) }

func (r *engineRunner) Close() error { return r.engine.Close(r.ctx) }
