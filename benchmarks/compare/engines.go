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
)

// side is a scheduler in Go or C++.
type side struct {
	name  string
	check func(w benchmarks.Workload, ops int) error
	// cost returns the ns per op when each op works for the given time.
	cost func(w benchmarks.Workload, ops int, length time.Duration) (float64, error)
}

const (
	varflowRow = "varflow"
	metgColumn = "METG, µs"
	taskflow   = "Taskflow"
	checkedOps = 20_000
	// A trip costs several times what an op in a stream does.
	tripDivisor = 10
)

func goSide(s benchmarks.Scheduler, workers int) side {
	return side{
		name:  s.Name,
		check: func(w benchmarks.Workload, ops int) error { return benchmarks.CheckOrder(s, w, workers, ops) },
		cost: func(w benchmarks.Workload, ops int, length time.Duration) (float64, error) {
			if length > 0 {
				steps := int(float64(length) / grain.StepTime())
				w = w.Doing(func() { grain.Spin(steps) })
			}
			result, err := benchmarks.Measure(s, w, workers, ops)
			return result.NsPerOp, err
		},
	}
}

func engineSides(ctx context.Context, o options) []side {
	schedulers := benchmarks.Schedulers()
	sides := []side{goSide(schedulers[0], o.workers)}
	for _, peer := range [][2]string{{taskflow, "taskflow"}, {"OpenMP", "openmp"}, {"oneTBB", "tbb"}, {"StarPU", "starpu"}} {
		if path, ok := o.driver(peer[1]); ok {
			sides = append(sides, driverSide(ctx, peer[0], path, o.workers))
		}
	}
	for _, s := range schedulers[1:] {
		sides = append(sides, goSide(s, o.workers))
	}
	return slices.DeleteFunc(sides, func(s side) bool { return !o.only.MatchString("engine/" + s.name) })
}

func compareEngines(ctx context.Context, o options) error {
	sides := engineSides(ctx, o)
	if len(sides) == 0 {
		return nil
	}
	for _, s := range sides {
		for _, w := range benchmarks.Standard() {
			if err := s.check(w, checkedOps); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}

	t := &table{title: "ns per op"}
	for range o.rounds {
		for _, w := range benchmarks.Standard() {
			ops := o.ops
			if w.Trip {
				ops /= tripDivisor
			}
			for _, s := range sides {
				ns, err := s.cost(w, ops, 0)
				if err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				t.add(s.name, w.Name, ns)
			}
		}
		if err := addMETG(t, sides, o.workers); err != nil {
			return err
		}
	}
	if err := t.write(filepath.Join(o.out, "engine")); err != nil {
		return err
	}
	if ratios := throughputRatios(t, taskflow, varflowRow); !slices.ContainsFunc(ratios, math.IsNaN) {
		least := slices.Min(ratios)
		fmt.Printf("Over the five throughput workloads, varflow is %.2f times as fast as Taskflow (geometric mean).\n", stat.GeometricMean(ratios, nil))
		fmt.Printf("The least ratio is %.2f, on %s.\n\n", least, throughputWorkloads()[slices.Index(ratios, least)].Name)
	}
	return nil
}

// addMETG adds one sample of each side's METG to t.
func addMETG(t *table, sides []side, workers int) error {
	for _, s := range sides {
		metg, err := s.metg(workers)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		t.add(s.name, metgColumn, metg)
	}
	return nil
}

// metg is in microseconds, and infinite if there is none.
func (s side) metg(workers int) (float64, error) {
	metg, err := grain.Search(func(length time.Duration) (float64, error) {
		// A slow peer would spend seconds on lengths that cannot reach the goal, so a short run looks first.
		var efficiency float64
		for _, ops := range []int{min(grain.Ops(length), 2000), grain.Ops(length)} {
			ns, err := s.cost(benchmarks.Stencil(), ops, length)
			if efficiency = float64(length) / (ns * float64(workers)); err != nil || efficiency < grain.Efficiency/4 {
				return efficiency, err
			}
		}
		return efficiency, nil
	})
	if metg == 0 {
		return math.Inf(1), err
	}
	return float64(metg) / float64(time.Microsecond), err
}

// throughputWorkloads returns the five standard workloads that wait only at the end.
func throughputWorkloads() []benchmarks.Workload {
	return slices.DeleteFunc(benchmarks.Standard(), func(w benchmarks.Workload) bool { return w.Trip })
}

// throughputRatios returns one row's medians over another's, for each throughput workload. They are NaN if a row is
// missing.
func throughputRatios(t *table, slower, faster string) (ratios []float64) {
	for _, w := range throughputWorkloads() {
		ratios = append(ratios, t.median(slower, w.Name)/t.median(faster, w.Name))
	}
	return ratios
}
