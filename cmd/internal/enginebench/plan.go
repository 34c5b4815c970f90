package enginebench

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/launch/setting"
)

// Plan is the command line as it was given. Each field but Subjects and Given is the flag of its name.
type Plan struct {
	// Subjects has names of workloads and paths of traces.
	Subjects []string
	// Given tells whether a flag was on the command line.
	Given func(flag string) bool

	Workers             string
	Schedulers          []string
	Width, Steps, Radix int
	Length              time.Duration
	Memory              string
	Imbalance           float64
	Rank                int
	Ops, Runs           int
	METG                bool
}

// Benchmark is a plan that has been checked, with its traces read.
type Benchmark struct {
	subjects   []subject
	schedulers []benchmarks.Scheduler
	workers    []int
	cores      int
	work       benchmarks.Work
	length     time.Duration
	ops, runs  int
	metg       bool
	// measureCurve takes seconds, so tests replace it.
	measureCurve func(benchmarks.Scheduler, benchmarks.Workload, int, benchmarks.Work) (benchmarks.Curve, error)
}

// Prepare finds what is wrong with a plan before anything is timed.
func (p Plan) Prepare() (*Benchmark, error) {
	if err := p.checkFlags(); err != nil {
		return nil, err
	}
	b := &Benchmark{
		workers: doublingUpTo(cores()), cores: cores(), length: p.Length, ops: p.Ops, runs: p.Runs, metg: p.METG,
		measureCurve: benchmarks.MeasureCurve,
	}
	var err error
	if p.Given("workers") {
		if b.workers, err = parseWorkers(p.Workers); err != nil {
			return nil, err
		}
	}
	if b.metg && b.workers[0] > b.cores {
		return nil, fmt.Errorf("--metg needs a core for each worker: want --workers of at most %d", b.cores)
	}
	if err := p.checkMeasuringFlags(b.workers[0] <= b.cores); err != nil {
		return nil, err
	}
	if b.schedulers, err = pickSchedulers(p.Schedulers); err != nil {
		return nil, err
	}
	if b.work, err = p.work(); err != nil {
		return nil, err
	}
	if b.subjects, err = p.subjects(); err != nil {
		return nil, err
	}
	return b, nil
}

// checkFlags also refuses a flag that would have no effect, since its user would misread the results.
func (p Plan) checkFlags() error {
	switch {
	case p.Given("length") && (p.Length <= 0 || p.Length > time.Hour):
		return fmt.Errorf("--length is %v: want more than 0, and at most an hour", p.Length)
	case p.Given("ops") && p.Ops < 1:
		return fmt.Errorf("--ops is %d: want at least 1", p.Ops)
	case p.Runs < 0:
		return fmt.Errorf("--runs is %d: want 0 or more", p.Runs)
	}
	has := func(kind func(subject string) bool) bool { return slices.ContainsFunc(p.Subjects, kind) }
	hasWork := p.Length > 0 || p.METG
	for _, rule := range []struct {
		flags   []string
		applies bool
		reason  string
	}{
		{[]string{"width", "steps"}, has(isPattern), "is for fft, tree, all-to-all and nearest"},
		{[]string{"radix"}, slices.Contains(p.Subjects, "nearest"), "is for nearest"},
		{[]string{"rank"}, has(isTrace), "is for a trace"},
		{[]string{"length", "ops", "runs"}, !p.METG, "does not go with --metg or --curves, which choose their own"},
		{[]string{"length"}, has(isBuiltIn), "is not for a trace, whose ops have their own lengths"},
		{[]string{"memory", "imbalance"}, hasWork, "needs --length or --metg"},
	} {
		if i := slices.IndexFunc(rule.flags, p.Given); i >= 0 && !rule.applies {
			return fmt.Errorf("--%s %s", rule.flags[i], rule.reason)
		}
	}
	if p.Runs == 0 && !hasWork && has(isBuiltIn) {
		return errors.New("--runs 0 only computes, and needs --length or a trace")
	}
	return nil
}

// checkMeasuringFlags refuses the flags that only a measurement heeds, if every row will only be computed.
func (p Plan) checkMeasuringFlags(someWorkersHaveCores bool) error {
	hasEmptyOps := p.Length == 0 && slices.ContainsFunc(p.Subjects, isBuiltIn)
	flags := []string{"schedulers", "memory"}
	var reason string
	switch {
	case p.METG:
		return nil
	case p.Runs == 0:
		reason = "--runs 0 only computes"
	case someWorkersHaveCores || hasEmptyOps:
		return nil
	default:
		flags = append(flags, "runs")
		reason = "more --workers than cores are only computed"
	}
	if i := slices.IndexFunc(flags, p.Given); i >= 0 {
		return fmt.Errorf("--%s is for measured runs, and %s", flags[i], reason)
	}
	return nil
}

func (p Plan) work() (benchmarks.Work, error) {
	work := benchmarks.Work{Imbalance: p.Imbalance}
	if !(work.Imbalance >= 0 && work.Imbalance <= 2) {
		return work, fmt.Errorf("--imbalance is %v: want 0 to 2", work.Imbalance)
	}
	if p.Given("memory") {
		size, err := setting.Bytes(p.Memory)
		if err != nil || size < 1 || int64(size) > 4<<30 {
			return work, fmt.Errorf("--memory is %q: want a size of at most 4G, such as 256M", p.Memory)
		}
		work.WorkingSetBytes = size
	}
	return work, nil
}

func allSchedulers() []benchmarks.Scheduler {
	return slices.Insert(benchmarks.Schedulers(), 1, benchmarks.Replayed(engine.Config{}))
}

// SchedulerNames returns the values of --schedulers.
func SchedulerNames() []string {
	var names []string
	for _, s := range allSchedulers() {
		names = append(names, s.Name)
	}
	return append(names, "all")
}

func pickSchedulers(names []string) ([]benchmarks.Scheduler, error) {
	known, want := allSchedulers(), strings.Join(SchedulerNames(), ", ")
	if len(names) == 0 {
		return nil, fmt.Errorf("--schedulers is empty: want some of %s", want)
	}
	var picked []benchmarks.Scheduler
	for _, name := range names {
		if !slices.Contains(SchedulerNames(), name) {
			return nil, fmt.Errorf("--schedulers has %q: want some of %s", name, want)
		}
		for _, s := range known {
			isPicked := slices.ContainsFunc(picked, func(other benchmarks.Scheduler) bool { return other.Name == s.Name })
			if (name == s.Name || name == "all") && !isPicked {
				picked = append(picked, s)
			}
		}
	}
	return picked, nil
}
