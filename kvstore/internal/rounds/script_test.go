package rounds_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// TestScripts runs the files in testdata/scripts. Each command is an event. What follows its "----" is the steps that have
// then become due, the most urgent first. With -rewrite, go test writes that part.
//
//	machine workers=N [room=N] [staleness=N]   starts afresh
//	push NAME worker=(W,...) [pulls] OPTIONS   a request from each of these workers, in this order
//	pull NAME worker=(W,...) OPTIONS
//	init NAME worker=(W,...) OPTIONS
//	done NAME... [error=TEXT]                  ends the step that each of these tasks is at
//	again NAME                                 some of the data that it gathers has come
//	count worker=W clock=N [key=K]
//	depart worker=W
//	end-rounds last=N
//	status
//
// The options are key=K, round=N, clock=N and priority=N, and for the plan room=N, gathers and refused. A task has the name
// and the plan of its first request. Every story must leave its machine idle.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "status" {
				return s.status()
			}
			s.run(t, d)
			return s.takeDue(t)
		})
		require.True(t, s.machine.Idle(), s.status())
	})
}

// details is what the tests keep with a request.
type details struct {
	name, key string
	cost      rounds.Cost
	refused   bool
}

type (
	machine = rounds.Machine[details, struct{}]
	config  = rounds.Config[details, struct{}]
	key     = rounds.Key[details, struct{}]
	task    = rounds.Task[details, struct{}]
	request = rounds.Request[details]
)

func plan(t *task) (rounds.Cost, error) {
	first := t.Requests[0].Value
	if first.refused {
		return rounds.Cost{}, errors.New("it has no plan")
	}
	return first.cost, nil
}

type script struct {
	machine *machine
	keys    map[string]*key
	running map[string]*task
}

func (s *script) run(t *testing.T, d *datadriven.TestData) {
	var worker, n int
	switch d.Cmd {
	case "machine":
		s.start(t, d)
	case "push", "pull", "init":
		s.arrive(t, d)
	case "done":
		s.done(t, d)
	case "again":
		s.machine.Again(s.takeRunning(t, d, d.CmdArgs[0].Key))
	case "count":
		d.ScanArgs(t, "worker", &worker)
		d.ScanArgs(t, "clock", &n)
		s.machine.Count(s.key(t, d), worker, n)
	case "depart":
		d.ScanArgs(t, "worker", &worker)
		s.machine.Depart(worker, fmt.Errorf("worker %d has left", worker))
	case "end-rounds":
		d.ScanArgs(t, "last", &n)
		s.machine.EndRounds(n, fmt.Errorf("round %d was the last", n))
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
}

func (s *script) start(t *testing.T, d *datadriven.TestData) {
	if s.machine != nil && !s.machine.Idle() {
		d.Fatalf(t, "the previous machine is not idle")
	}
	cfg := config{Plan: plan}
	d.ScanArgs(t, "workers", &cfg.Workers)
	d.MaybeScanArgs(t, "room", &cfg.Room)
	d.MaybeScanArgs(t, "applies", &cfg.MaxApplies)
	d.MaybeScanArgs(t, "staleness", &cfg.MaxStaleness)
	*s = script{rounds.New(cfg), map[string]*key{}, map[string]*task{}}
}

func (s *script) key(t *testing.T, d *datadriven.TestData) *key {
	var name string
	d.MaybeScanArgs(t, "key", &name)
	if s.keys[name] == nil {
		s.keys[name] = s.machine.NewKey()
	}
	return s.keys[name]
}

func (s *script) arrive(t *testing.T, d *datadriven.TestData) {
	r := request{Writes: d.Cmd != "pull", Reads: d.Cmd == "pull" || d.HasArg("pulls"), Restarts: d.Cmd == "init"}
	r.Value = details{name: d.CmdArgs[0].Key, cost: rounds.Cost{Gathers: d.HasArg("gathers")}, refused: d.HasArg("refused")}
	d.MaybeScanArgs(t, "round", &r.Serial)
	d.MaybeScanArgs(t, "clock", &r.Clock)
	d.MaybeScanArgs(t, "priority", &r.Priority)
	d.MaybeScanArgs(t, "room", &r.Value.cost.Room)
	var workers []int
	d.ScanArgs(t, "worker", &workers)
	for _, worker := range workers {
		r.Worker = worker
		s.machine.Arrive(s.key(t, d), new(r))
	}
}

func (s *script) done(t *testing.T, d *datadriven.TestData) {
	var err error
	if arg, ok := d.Arg("error"); ok {
		err = errors.New(arg.SingleVal(t))
	}
	for _, arg := range d.CmdArgs {
		if arg.Key != "error" {
			s.machine.Done(s.takeRunning(t, d, arg.Key), err)
		}
	}
}

func (s *script) takeRunning(t *testing.T, d *datadriven.TestData, name string) *task {
	running := s.running[name]
	if running == nil {
		d.Fatalf(t, "no step of %s is running", name)
	}
	delete(s.running, name)
	return running
}

// takeDue begins the steps that are due, and describes them.
func (s *script) takeDue(t *testing.T) string {
	var lines []string
	for s.machine.HasDue() {
		due := s.machine.Next()
		name := due.Requests[0].Value.name
		require.NotContains(t, s.running, name)
		s.running[name] = due

		var workers []int
		for _, r := range due.Requests {
			workers = append(workers, r.Worker)
		}
		step := []string{rounds.Gather: "gather", rounds.Apply: "apply", rounds.Answer: "answer"}[due.Step]
		line := fmt.Sprintf("%s: %s %v", name, step, workers)
		if due.Err != nil {
			line += " with the error: " + due.Err.Error()
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func (s *script) status() string {
	m := s.machine
	return fmt.Sprintf("idle=%t awaited=%v present=%v all-gone=%t", m.Idle(), m.Awaited(), m.Present(), m.AllGone())
}
