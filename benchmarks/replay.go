package benchmarks

import (
	"context"
	"errors"

	"github.com/varflow/varflow/engine"
)

// Replayed is varflow's engine with the workload's Ops recorded as one graph, outside the timing. Each whole round of
// them is one replay, and what is left of a round is pushed plainly. So Ops should hold what a program would record,
// such as a training step, and the number of ops to measure should be a multiple of their number.
//
// The number of workers replaces that of cfg.
func Replayed(cfg engine.Config) Scheduler {
	return Scheduler{"replayed", func(w Workload, workers int) (Runner, error) {
		plain, err := startEngine(cfg, w, workers)
		if err != nil {
			return nil, err
		}
		graph, err := plain.engine.Record(plain.ctx, func(ctx context.Context) error {
			recording := *plain
			recording.ctx = ctx
			for op := range w.Ops {
				recording.Push(op)
			}
			return nil
		})
		if err != nil {
			return nil, errors.Join(err, plain.Close())
		}
		return &replayRunner{plain: plain, graph: graph}, nil
	}}
}

// replayRunner holds pushes back for as long as they follow the recording, and replays it when they reach its end.
type replayRunner struct {
	plain *engineRunner
	graph *engine.Graph
	held  int // the ops with a lower index have been held back
}

func (r *replayRunner) Push(op int) {
	if op != r.held {
		r.pushHeld()
	}
	if op != r.held { // After pushHeld, op may begin the next round.
		r.plain.Push(op)
		return
	}
	r.held++
	if r.held == len(r.plain.pushes) {
		r.held = 0
		r.replay()
	}
}

func (r *replayRunner) replay() { r.graph.Replay(r.plain.ctx) }

// pushHeld pushes the ops of a round that has been cut short.
func (r *replayRunner) pushHeld() {
	for op := range r.held {
		r.plain.Push(op)
	}
	r.held = 0
}

func (r *replayRunner) Wait() error {
	r.pushHeld()
	return r.plain.Wait()
}

func (r *replayRunner) Close() error {
	r.pushHeld()
	return r.plain.Close()
}
