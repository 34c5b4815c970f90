package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
)

// The table "replay" has two kinds of rows. In the first, all the ops of a run are one graph, which varflow replays and
// the peers run again. In the second, varflow repeats a short step, by replaying it and by pushing it.
const (
	graphReplayed = "varflow, replayed"
	stepReplayed  = "varflow, steps replayed"
	stepPushed    = "varflow, steps pushed"
	stepOps       = 500
)

// resized returns w cut or repeated to n ops.
func resized(w benchmarks.Workload, n int) benchmarks.Workload {
	w.Ops = grain.Cycle(w.Ops, n)
	return w
}

// graphSides returns the sides that make one graph of a whole run.
func graphSides(ctx context.Context, o options) []side {
	replayed := goSide(benchmarks.Replayed(engine.Config{}), o.workers)
	varflow := side{
		name: graphReplayed,
		// Like the driver's check, this one covers a second run of the graph.
		check: func(w benchmarks.Workload, ops int) (int, error) { return replayed.check(resized(w, ops), 2*ops) },
		cost: func(w benchmarks.Workload, ops int, length time.Duration) (float64, error) {
			return replayed.cost(resized(w, ops), ops, length)
		},
	}
	return o.chosen("replay", append([]side{varflow}, peerSides(ctx, o, graphPeers)...))
}

// stepSchedulers returns the two ways to repeat a step.
func stepSchedulers(o options) []benchmarks.Scheduler {
	return slices.DeleteFunc([]benchmarks.Scheduler{
		{Name: stepReplayed, Start: benchmarks.Replayed(engine.Config{}).Start},
		{Name: stepPushed, Start: benchmarks.Engine(engine.Config{}).Start},
	}, func(s benchmarks.Scheduler) bool { return !o.only.MatchString("replay/" + s.Name) })
}

func compareReplays(ctx context.Context, o options) error {
	c, steps := newContest(graphSides(ctx, o), throughputWorkloads()), stepSchedulers(o)
	if len(c.sides)+len(steps) == 0 {
		return nil
	}
	if err := errors.Join(c.check(), checkSteps(o, steps)); err != nil {
		return err
	}

	allocations := &table{title: "allocations per step"}
	stepsInRun := max(o.ops/stepOps, 1)
	for range o.rounds {
		for _, w := range c.workloads {
			if err := c.measure(w, o.ops); err != nil {
				return err
			}
			for _, s := range steps {
				result, err := benchmarks.Measure(s, resized(w, stepOps), o.workers, stepsInRun*stepOps)
				if err != nil {
					return fmt.Errorf("%s: %w", s.Name, err)
				}
				c.costs.add(s.Name, w.Name, result.NsPerOp)
				allocations.add(s.Name, w.Name, result.AllocsPerOp*stepOps)
			}
		}
		if err := c.measureMETGs(o.workers); err != nil {
			return err
		}
	}

	fmt.Printf("A replayed graph has %d ops. A step has %d, and is repeated %d times.\n\n", o.ops, stepOps, stepsInRun)
	leads := append(c.leadsOver(graphReplayed), lead{"steps pushed, over steps replayed", stepPushed, stepReplayed})
	return errors.Join(
		c.write(filepath.Join(o.out, "replay"), leads),
		allocations.write(filepath.Join(o.out, "replay-allocations")),
	)
}

func checkSteps(o options, steps []benchmarks.Scheduler) error {
	for _, w := range throughputWorkloads() {
		for _, s := range steps {
			if err := benchmarks.CheckOrder(s, resized(w, stepOps), o.workers, checkedOps); err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
		}
	}
	return nil
}
