package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// job is the supervisor's hold on some processes. One goroutine runs its script, and takes their events whenever that waits.
//
// Its first failure sticks, and later calls do nothing, so a script need not test for errors at each line.
type job struct {
	options
	random    *rand.Rand
	covered   *coverage
	env       []string
	observe   func(*process, event)
	processes []*process
	news      chan news
	err       error

	hasDiagnostics, hasTimelines bool
}

// process is one process of a job. Only the job's goroutine uses it.
type process struct {
	cmd    *exec.Cmd
	orders io.Writer
	stderr bytes.Buffer // may be read once it has exited

	started, killed, exited bool
	// mayExit says that the script expects it to exit by itself, with success.
	mayExit bool
}

// news is an event of a process, or its exit, which comes after all its events.
type news struct {
	from    *process
	event   *event
	exitErr error
}

// runJob runs a script in a folder of its own, which is kept if the job fails.
func (o options) runJob(covered *coverage, script func(*job)) (err error) {
	if o.dir, err = os.MkdirTemp(o.dir, "varflow-soak-"); err != nil {
		return err
	}
	j := &job{options: o, random: rand.New(rand.NewPCG(o.seed, 3)), covered: covered, observe: func(*process, event) {}, news: make(chan news, 64)}
	j.env = []string{"VARFLOW_BACKEND=" + pick(j.random, "", "tcp"), fmt.Sprint("VARFLOW_JOB=soak", o.seed)}
	if j.random.IntN(2) == 0 {
		j.turnOnDiagnostics()
	}
	if o.role != longRole && j.random.IntN(2) == 0 {
		j.turnOnTimelines()
	}
	script(j)
	j.checkTimelines()
	j.quit()
	if j.err == nil {
		return os.RemoveAll(o.dir)
	}
	if errors.Is(j.err, context.Canceled) { // Another job has failed, and has the evidence.
		return errors.Join(j.err, os.RemoveAll(o.dir))
	}
	var output strings.Builder
	for i, p := range j.processes {
		fmt.Fprintf(&output, "\n--- process %d: %v\n%s", i, p.cmd.ProcessState, &p.stderr)
	}
	return fmt.Errorf("the %s job with seed %d and %s, whose files are in %s: %w%s", o.role, o.seed, j.env, o.dir, j.err, &output)
}

// fail keeps err, unless it is nil or the job has failed already.
func (j *job) fail(err error) {
	if j.err == nil {
		j.err = err
	}
}

// count counts a fault, if all has gone well.
func (j *job) count(f fault) {
	if j.err == nil {
		j.covered.countFault(f)
	}
}

// countInspection is count for an inspection.
func (j *job) countInspection(i inspection) {
	if j.err == nil {
		j.covered.countInspection(i)
	}
}

// startRanks starts a job of fixed size, and waits until its ranks have met.
func (j *job) startRanks(ctx context.Context, size int, mayExit bool) {
	address, err := launcher.FreeAddress()
	j.fail(err)
	for rank := range size {
		j.start(fmt.Sprint("VARFLOW_RANK=", rank), fmt.Sprint("VARFLOW_SIZE=", size), "VARFLOW_ADDR="+address)
	}
	for _, p := range j.processes {
		p.mayExit = mayExit
	}
	j.await(ctx, "the ranks to meet", func() bool {
		return !slices.ContainsFunc(j.running(), func(p *process) bool { return !p.started })
	})
}

func (j *job) start(env ...string) {
	self, err := os.Executable()
	j.fail(err)
	args := strings.Fields(fmt.Sprintf("-role %s -for %v -patience %v -seed %d -steps %d", j.role, j.length, j.patience, j.seed, j.steps))
	p := &process{cmd: exec.Command(self, append(args, "-dir", j.dir)...)}
	p.cmd.Env, p.cmd.Stderr = slices.Concat(os.Environ(), j.env, env), &p.stderr
	p.orders, err = p.cmd.StdinPipe()
	j.fail(err)
	events, err := p.cmd.StdoutPipe()
	j.fail(err)
	if j.err == nil {
		j.fail(p.cmd.Start())
	}
	if j.err != nil {
		return
	}
	j.processes = append(j.processes, p)
	go func() {
		for decoder := json.NewDecoder(events); ; {
			var e event
			if decoder.Decode(&e) != nil { // A kill may cut the last one short.
				break
			}
			j.news <- news{from: p, event: &e}
		}
		j.news <- news{from: p, exitErr: p.cmd.Wait()}
	}()
}

// running returns the processes that have neither exited nor been killed.
func (j *job) running() []*process {
	return slices.DeleteFunc(slices.Clone(j.processes), func(p *process) bool { return p.exited || p.killed })
}

// complaint finds the line with which a process has failed, which would be hard to see among the stacks of the others.
var complaint = regexp.MustCompile(`(?m)^(soak|panic|fatal error): .*`)

func (j *job) take(n news) {
	p := n.from
	if n.event != nil {
		p.started = p.started || n.event.Started
		j.covered.merge(n.event.Counts)
		j.observe(p, *n.event)
		return
	}
	p.exited = true
	switch number := slices.Index(j.processes, p); {
	case strings.Contains(p.stderr.String(), "DATA RACE"): // The status of a killed process cannot tell of it.
		j.fail(fmt.Errorf("process %d has a data race", number))
	case p.killed && !p.cmd.ProcessState.Exited():
	case n.exitErr != nil:
		j.fail(fmt.Errorf("process %d: %w: %s", number, n.exitErr, complaint.FindString(p.stderr.String())))
	case !p.mayExit:
		j.fail(fmt.Errorf("process %d has ended too soon", number))
	}
}

// takeUntil takes news until done is true, the job has failed, or limit has passed. It tells whether that has.
func (j *job) takeUntil(ctx context.Context, limit time.Duration, done func() bool) (timedOut bool) {
	timeout := time.After(limit)
	for j.err == nil && !done() {
		select {
		case n := <-j.news:
			j.take(n)
		case <-ctx.Done():
			j.fail(ctx.Err())
		case <-timeout:
			return true
		}
	}
	return false
}

// await fails the job as hung unless done becomes true.
func (j *job) await(ctx context.Context, what string, done func() bool) {
	if j.takeUntil(ctx, j.patience, done) {
		j.fail(fmt.Errorf("hung: waited %v for %s", j.patience, what))
	}
}

func (j *job) awaitExit(ctx context.Context, what string, processes ...*process) {
	j.await(ctx, what+" to exit", func() bool { return allExited(processes) })
}

func allExited(processes []*process) bool {
	return !slices.ContainsFunc(processes, func(p *process) bool { return !p.exited })
}

// pause lets the job run for a random time of less than limit.
func (j *job) pause(ctx context.Context, limit time.Duration) {
	j.takeUntil(ctx, upTo(j.random, limit), func() bool { return false })
}

func (j *job) signal(p *process, s os.Signal) {
	if err := p.cmd.Process.Signal(s); !errors.Is(err, os.ErrProcessDone) {
		j.fail(err)
	}
}

func (j *job) kill(p *process) {
	p.killed = true
	j.signal(p, os.Kill)
}

// longestShortStop is far below every PeerTimeout.
const longestShortStop = 300 * time.Millisecond

func (j *job) stopBriefly(ctx context.Context, p *process) {
	j.signal(p, stopSignal)
	j.pause(ctx, longestShortStop)
	j.signal(p, continueSignal)
}

// order tells a process to do something after which it exits.
func (j *job) order(p *process, o order) {
	p.mayExit = true
	_, err := fmt.Fprintln(p.orders, o)
	j.fail(err)
}

// quit ends the processes that are left after a failure. Their goroutines are the evidence of a hang, and the Go runtime
// prints them on SIGQUIT.
func (j *job) quit() {
	for _, p := range j.running() {
		j.signal(p, syscall.SIGQUIT)
		j.signal(p, continueSignal)
	}
	timeout := time.After(10 * time.Second)
	for !allExited(j.processes) {
		select {
		case n := <-j.news:
			j.take(n)
		case <-timeout:
			for _, p := range j.running() {
				j.kill(p)
			}
		}
	}
}
