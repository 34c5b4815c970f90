package enginebench

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/base/printable"
)

// subject is a workload to time.
type subject struct {
	workload benchmarks.Workload
	// recorded says that it comes from a trace, and so has work of its own.
	recorded bool
	// notes are lines about it, for the head of its table.
	notes []string
}

var patterns = map[string]func(Plan) benchmarks.Workload{
	"fft":        func(p Plan) benchmarks.Workload { return benchmarks.FFT(p.Width, p.Steps) },
	"tree":       func(p Plan) benchmarks.Workload { return benchmarks.Tree(p.Width, p.Steps) },
	"all-to-all": func(p Plan) benchmarks.Workload { return benchmarks.AllToAll(p.Width, p.Steps) },
	"nearest":    func(p Plan) benchmarks.Workload { return benchmarks.Nearest(p.Width, p.Steps, p.Radix) },
}

// The constructors are named here, and not taken from benchmarks.Standard, so that other commands build no workload.
var standard = map[string]func() benchmarks.Workload{
	"chain": benchmarks.Chain, "independent": benchmarks.Independent, "fan": benchmarks.Fan,
	"stencil": benchmarks.Stencil, "random": benchmarks.Random, "trip": benchmarks.Trip,
}

// WorkloadNames returns the subjects that are not paths.
func WorkloadNames() []string {
	return slices.Concat(slices.Sorted(maps.Keys(standard)), slices.Sorted(maps.Keys(patterns)))
}

func isPattern(name string) bool { return patterns[name] != nil }
func isBuiltIn(name string) bool { return isPattern(name) || standard[name] != nil }
func isTrace(name string) bool   { return !isBuiltIn(name) }

func (p Plan) subjects() ([]subject, error) {
	if len(p.Subjects) == 0 {
		return nil, fmt.Errorf("nothing to run: want a trace file, or some of %s", strings.Join(WorkloadNames(), ", "))
	}
	var all []subject
	for _, name := range p.Subjects {
		switch {
		case isPattern(name):
			s, err := p.pattern(name)
			if err != nil {
				return nil, err
			}
			all = append(all, s)
		case isBuiltIn(name):
			all = append(all, subject{workload: standard[name]()})
		default:
			ranks, err := p.recordedRanks(name)
			if err != nil {
				return nil, err
			}
			all = append(all, ranks...)
		}
	}
	return all, nil
}

func (p Plan) pattern(name string) (subject, error) {
	w := patterns[name](p)
	// A pattern with wrong arguments says so when it is used, and this use runs nothing.
	if _, err := benchmarks.Predict(w, 1, 1); err != nil {
		return subject{}, err
	}
	shape := fmt.Sprintf("%d wide, in %d steps", p.Width, p.Steps)
	if name == "nearest" {
		shape += fmt.Sprintf(", with a radix of %d", p.Radix)
	}
	return subject{workload: w, notes: []string{shape}}, nil
}

// recordedRanks returns a subject for each rank in a trace file that has ops, or for the one that --rank picks.
func (p Plan) recordedRanks(path string) ([]subject, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is neither a file nor one of %s", path, strings.Join(WorkloadNames(), ", "))
	}
	if err != nil {
		return nil, err
	}
	name := printable.Name(path)
	traces, err := trace.Read(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var ranks []subject
	for _, t := range traces {
		if len(t.Events) == 0 || (p.Given("rank") && t.Rank != p.Rank) {
			continue
		}
		w, err := benchmarks.FromTrace(t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		w.Name = name
		if len(traces) > 1 {
			w.Name += fmt.Sprintf(", rank %d", t.Rank)
		}
		ranks = append(ranks, subject{workload: w, recorded: true, notes: describe(t, w)})
	}
	switch {
	case len(ranks) > 0:
		return ranks, nil
	case p.Given("rank"):
		return nil, fmt.Errorf("%s has no ops of rank %d", name, p.Rank)
	default:
		return nil, fmt.Errorf("%s has no ops", name)
	}
}

// describe says what a reader needs in order to judge how far the workload stands for the recorded program.
func describe(t *trace.Trace, w benchmarks.Workload) []string {
	var idle, path time.Duration
	start := t.Events[0].Pushed
	end := start
	for i := range t.Events {
		event := &t.Events[i]
		idle += max(event.Pushed.Sub(end), 0)
		if event.Ended.After(end) {
			end = event.Ended
		}
	}
	for _, event := range t.CriticalPath() {
		path += event.Ended.Sub(event.Started)
	}
	notes := []string{
		fmt.Sprintf("The recording took %v, of which %v with no op pending. Its critical path is %v.",
			round(end.Sub(start)), round(idle), round(path)),
		"Here all ops are pushed at once, without the program's own work and waits between them.",
	}
	// FromTrace makes several ops of one that waits for its children.
	if len(w.Ops) > len(t.Events) || slices.ContainsFunc(t.Events, func(e engine.Event) bool { return e.StandIn }) {
		notes = append(notes,
			"Some ops seem to wait for others. A trace does not say for which, so that is inferred from the times, and may be wrong.",
			"An op that waits for its children counts as three here, and the critical path has its whole wait.",
			"A recording on one worker shows waits best.")
	}
	notes = append(notes, "A wait inside an op that the trace does not show keeps its length, whatever the number of workers.")
	for _, pool := range slices.Sorted(maps.Keys(w.Pools)) {
		notes = append(notes, fmt.Sprintf("Pool %q keeps its recorded size of %d, on top of the workers below.",
			pool, w.Pools[pool]))
	}
	if t.KeptLast {
		notes = append(notes, "The recording kept the last ops, and has no times of pushes. So an op seems pending only once it or a later one "+
			"has started, and waits for children may be missed.")
	}
	if t.Dropped > 0 {
		notes = append(notes, fmt.Sprintf("%d more ops or spans did not fit in the recording, and are left out.", t.Dropped))
	}
	return notes
}
