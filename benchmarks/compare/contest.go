package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/stat"

	"github.com/varflow/varflow/benchmarks"
)

const (
	checkedOps = 20_000
	// shortRun divides the ops of a run of trips, and those of a slow side, since each op there costs several times more.
	shortRun = 10
)

// contest measures schedulers on the same workloads. A scheduler may enter in several setups, which are sides of one name.
type contest struct {
	sides     []side
	workloads []benchmarks.Workload
	// costs has a row for each side's label, and threads has the most threads that it was seen with.
	costs   table
	threads map[string]int
}

func newContest(sides []side, workloads []benchmarks.Workload) *contest {
	return &contest{sides: sides, workloads: workloads, costs: table{title: "ns per op"}, threads: map[string]int{}}
}

// check fails unless every side keeps the order of every workload.
func (c *contest) check() error {
	for _, s := range c.sides {
		for _, w := range c.workloads {
			threads, err := s.check(w, checkedOps)
			if err != nil {
				return fmt.Errorf("%s: %w", s.label(), err)
			}
			c.threads[s.label()] = max(c.threads[s.label()], threads)
		}
	}
	return nil
}

// measure adds one sample of each side's cost on w.
func (c *contest) measure(w benchmarks.Workload, ops int) error {
	for _, s := range c.sides {
		n := ops
		if w.Trip || s.slow {
			n /= shortRun
		}
		ns, err := s.cost(w, n, 0)
		if err != nil {
			return fmt.Errorf("%s: %w", s.label(), err)
		}
		c.costs.add(s.label(), w.Name, ns)
	}
	return nil
}

// measureMETGs adds one sample of each side's METGs.
func (c *contest) measureMETGs(workers int) error {
	for _, s := range c.sides {
		if s.fewWorkers {
			continue
		}
		metgs, err := s.metgs(workers)
		if err != nil {
			return fmt.Errorf("%s: %w", s.label(), err)
		}
		for i, goal := range metgGoals {
			c.costs.add(s.label(), goal.column, metgs[i])
		}
	}
	return nil
}

// best has a row for each scheduler. Each cell is the least median among its setups.
func (c *contest) best() *table {
	best := &table{title: c.costs.title}
	for _, row := range c.costs.rows {
		// A row that is no side's was added by the caller, and stands for itself.
		name := row
		if i := slices.IndexFunc(c.sides, func(s side) bool { return s.label() == row }); i >= 0 {
			name = c.sides[i].name
		}
		for _, column := range c.costs.columns {
			switch cost, least := c.costs.median(row, column), best.median(name, column); {
			case math.IsNaN(cost):
			case math.IsNaN(least):
				best.add(name, column, cost)
			case cost < least:
				best.samples[[2]string{name, column}] = []float64{cost}
			}
		}
	}
	return best
}

// setups returns the records of the sides that are one of several setups, with the threads that each really had.
func (c *contest) setups() [][]string {
	all := c.costs.records()
	records := [][]string{append([]string{c.costs.title + " in each setup", "threads"}, c.costs.columns...)}
	for _, s := range c.sides {
		if !slices.ContainsFunc(c.sides, func(other side) bool { return other.name == s.name && other.setup != s.setup }) {
			continue
		}
		threads := ""
		if n := c.threads[s.label()]; n > 0 {
			threads = strconv.Itoa(n)
		}
		records = append(records, slices.Insert(all[1+slices.Index(c.costs.rows, s.label())], 1, threads))
	}
	return records
}

// write saves three tables: each scheduler at its best, the leads of some over others, and every setup.
func (c *contest) write(path string, leads []lead) error {
	best := c.best()
	return errors.Join(
		best.write(path),
		writeRecords(path+"-ratios", leadRecords(best, leads)),
		writeRecords(path+"-setups", c.setups()),
	)
}

// lead is one row's time over another's. It is less than 1 where the first is the faster.
type lead struct{ title, of, over string }

// leadRecords gives the mean and the range of each lead over the throughput workloads. It leaves out those whose rows
// were not run.
func leadRecords(t *table, leads []lead) [][]string {
	records := [][]string{{"its time over varflow's", "geometric mean", "least", "greatest"}}
	workloads := throughputWorkloads()
	for _, l := range leads {
		var ratios []float64
		for _, w := range workloads {
			ratios = append(ratios, t.median(l.of, w.Name)/t.median(l.over, w.Name))
		}
		if slices.ContainsFunc(ratios, math.IsNaN) {
			continue
		}
		located := func(ratio float64) string {
			return format(ratio) + " on " + workloads[slices.Index(ratios, ratio)].Name
		}
		records = append(records, []string{
			l.title, format(stat.GeometricMean(ratios, nil)), located(slices.Min(ratios)), located(slices.Max(ratios)),
		})
	}
	return records
}

// leadsOver returns a lead for each scheduler of the contest but the one that is named.
func (c *contest) leadsOver(name string) (leads []lead) {
	for _, s := range c.sides {
		if l := (lead{s.name, s.name, name}); s.name != name && !slices.Contains(leads, l) {
			leads = append(leads, l)
		}
	}
	return leads
}

// throughputWorkloads returns the five standard workloads that wait only at the end.
func throughputWorkloads() []benchmarks.Workload {
	return slices.DeleteFunc(benchmarks.Standard(), func(w benchmarks.Workload) bool { return w.Trip })
}
