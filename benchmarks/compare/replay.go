package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/engine"
)

// The table "replay" has two pairs of rows. In the first, all the ops of a run are one graph, which varflow replays and
// Taskflow runs again. In the second, varflow repeats a short step, by replaying it and by pushing it.
const (
	stepReplayed = "varflow, steps replayed"
	stepPushed   = "varflow, steps pushed"
	stepOps      = 500
)

// resized returns w cut or repeated to n ops.
func resized(w benchmarks.Workload, n int) benchmarks.Workload {
	w.Ops = grain.Cycle(w.Ops, n)
	return w
}

// graphSides returns the sides that make one graph of a whole run.
func graphSides(ctx context.Context, o options) []side {
	replayed := goSide(benchmarks.Replayed(engine.Config{}), o.workers)
	sides := []side{{
		name: varflowRow,
		// Like the driver's check, this one covers a second run of the graph.
		check: func(w benchmarks.Workload, ops int) error { return replayed.check(resized(w, ops), 2*ops) },
		cost: func(w benchmarks.Workload, ops int, length time.Duration) (float64, error) {
			return replayed.cost(resized(w, ops), ops, length)
		},
	}}
	if path, ok := o.driver("taskflow_graph"); ok {
		sides = append(sides, driverSide(ctx, taskflow, path, o.workers))
	}
	return slices.DeleteFunc(sides, func(s side) bool { return !o.only.MatchString("replay/" + s.name) })
}

// stepSchedulers returns the two ways to repeat a step.
func stepSchedulers(o options) []benchmarks.Scheduler {
	return slices.DeleteFunc([]benchmarks.Scheduler{
		{Name: stepReplayed, Start: benchmarks.Replayed(engine.Config{}).Start},
		{Name: stepPushed, Start: benchmarks.Engine(engine.Config{}).Start},
	}, func(s benchmarks.Scheduler) bool { return !o.only.MatchString("replay/" + s.Name) })
}

func compareReplays(ctx context.Context, o options) error {
	graphs, steps := graphSides(ctx, o), stepSchedulers(o)
	if len(graphs)+len(steps) == 0 {
		return nil
	}
	if err := checkReplays(o, graphs, steps); err != nil {
		return err
	}

	costs, allocations := &table{title: "replay, ns per op"}, &table{title: "allocations per step"}
	stepsInRun := max(o.ops/stepOps, 1)
	for range o.rounds {
		for _, w := range throughputWorkloads() {
			for _, s := range graphs {
				ns, err := s.cost(w, o.ops, 0)
				if err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				costs.add(s.name, w.Name, ns)
			}
			for _, s := range steps {
				result, err := benchmarks.Measure(s, resized(w, stepOps), o.workers, stepsInRun*stepOps)
				if err != nil {
					return fmt.Errorf("%s: %w", s.Name, err)
				}
				costs.add(s.Name, w.Name, result.NsPerOp)
				allocations.add(s.Name, w.Name, result.AllocsPerOp*stepOps)
			}
		}
		if err := addMETG(costs, graphs, o.workers); err != nil {
			return err
		}
	}

	fmt.Printf("A replayed graph has %d ops. A step has %d, and is repeated %d times.\n\n", o.ops, stepOps, stepsInRun)
	ratios := &table{title: "ratio of times"}
	addRatios(ratios, "Taskflow over varflow", costs, taskflow, varflowRow)
	addRatios(ratios, "steps pushed over replayed", costs, stepPushed, stepReplayed)
	for _, result := range []struct {
		file  string
		table *table
	}{{"replay", costs}, {"replay_ratios", ratios}, {"replay_allocations", allocations}} {
		if len(result.table.rows) == 0 {
			continue
		}
		if err := result.table.write(filepath.Join(o.out, result.file)); err != nil {
			return err
		}
	}
	return nil
}

func checkReplays(o options, graphs []side, steps []benchmarks.Scheduler) error {
	for _, w := range throughputWorkloads() {
		for _, s := range graphs {
			if err := s.check(w, checkedOps); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
		for _, s := range steps {
			if err := benchmarks.CheckOrder(s, resized(w, stepOps), o.workers, checkedOps); err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
		}
	}
	return nil
}

// addRatios adds a row with one side's costs over another's, if both were measured.
func addRatios(ratios *table, row string, costs *table, slower, faster string) {
	each := throughputRatios(costs, slower, faster)
	if slices.ContainsFunc(each, math.IsNaN) {
		return
	}
	for i, w := range throughputWorkloads() {
		ratios.add(row, w.Name, each[i])
	}
	ratios.add(row, "geometric mean", stat.GeometricMean(each, nil))
	ratios.add(row, "least", slices.Min(each))
	if metg := costs.median(slower, metgColumn) / costs.median(faster, metgColumn); !math.IsNaN(metg) {
		ratios.add(row, "METG", metg)
	}
}
