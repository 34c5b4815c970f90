package benchmarks

import (
	"context"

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

// Schedulers returns the engine, with its defaults, and then the three baselines.
func Schedulers() []Scheduler {
	return []Scheduler{Engine(engine.Config{}), GoroutinePerOp(), ChannelPool(), ConcPool()}
}

// Engine is varflow's engine. The number of workers replaces that of cfg.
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
	e, err := engine.New(cfg)
	if err != nil {
		return nil, err
	}
	r := &engineRunner{engine: e, ctx: context.Background()}
	variables := make([]vars.Var, w.Vars())
	for _, op := range w.Ops {
		p := push{run: func(context.Context) error { return nil }}
		if run := op.Run; run != nil {
			p.run = func(context.Context) error {
				run()
				return nil
			}
		}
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

type engineRunner struct {
	engine *engine.Engine
	ctx    context.Context
	pushes []push
}

type push struct {
	run    func(context.Context) error
	access []vars.Access
}

func (r *engineRunner) Push(op int) {
	p := &r.pushes[op]
	r.engine.Push(r.ctx, ops.Op{Name: "op", Run: p.run}, p.access...)
}

func (r *engineRunner) Wait() error { return r.engine.WaitAll(r.ctx) }

func (r *engineRunner) Close() error { return r.engine.Close(r.ctx) }
