package main

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// side is a scheduler in Go or C++, in one setup.
type side struct {
	name string
	// setup tells the sides of one name apart. It is empty for a scheduler in Go, which has only one.
	setup string
	// check fails if the ops run out of order. It returns the threads that a driver had, or 0 if they were not counted.
	check func(w benchmarks.Workload, ops int) (threads int, err error)
	// cost returns the ns per op when each op works for the given time.
	cost func(w benchmarks.Workload, ops int, length time.Duration) (float64, error)
	// slow says that an op costs microseconds, so that a shorter run is long enough.
	slow bool
	// fewWorkers says that fewer threads run ops than were asked for, so that a METG would mean nothing.
	fewWorkers bool
}

func (s side) label() string {
	if s.setup == "" {
		return s.name
	}
	return s.name + ": " + s.setup
}

func goSide(s benchmarks.Scheduler, workers int) side {
	return side{
		name: s.Name,
		check: func(w benchmarks.Workload, ops int) (int, error) {
			return 0, benchmarks.CheckOrder(s, w, workers, ops)
		},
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

// chosen returns the sides that -only asks for in a table. A name also answers to its part before a comma.
func (o options) chosen(table string, sides []side) []side {
	return slices.DeleteFunc(sides, func(s side) bool {
		short, _, _ := strings.Cut(s.name, ",")
		return !o.only.MatchString(table+"/"+s.name) && !o.only.MatchString(table+"/"+short)
	})
}

// metgGoals are the efficiencies for which the tables give the METG. The chart leaves out the columns that begin so.
var metgGoals = []struct {
	column     string
	efficiency float64
}{
	{"METG 50%, µs", grain.TaskBenchEfficiency},
	{"METG 80%, µs", grain.Efficiency},
}

// metgs returns the microseconds for each of metgGoals. A goal that no length of op reaches gets infinity.
func (s side) metgs(workers int) ([]float64, error) {
	efficiency := grain.Remember(func(length time.Duration) (float64, error) { return s.efficiency(length, workers) })
	var micros []float64
	for _, goal := range metgGoals {
		metg, err := grain.SearchAt(goal.efficiency, efficiency)
		switch {
		case err != nil:
			return nil, err
		case metg == 0:
			micros = append(micros, math.Inf(1))
		default:
			micros = append(micros, float64(metg)/float64(time.Microsecond))
		}
	}
	return micros, nil
}

// efficiency is the share of the workers' time that goes to the work of a stencil whose ops have this length.
func (s side) efficiency(length time.Duration, workers int) (float64, error) {
	// A slow peer would spend seconds on lengths that can reach no goal, so a short run looks first.
	const glanceOps, hopeless = 2000, 0.2
	measure := func(ops int) (float64, error) {
		ns, err := s.cost(benchmarks.Stencil(), ops, length)
		return float64(length) / (ns * float64(workers)), err
	}
	ops := grain.Ops(length)
	if ops > glanceOps {
		if efficiency, err := measure(glanceOps); err != nil || efficiency < hopeless {
			return efficiency, err
		}
	}
	return measure(ops)
}
