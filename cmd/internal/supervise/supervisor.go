package supervise

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/rankreport"
	"github.com/varflow/varflow/internal/shortage"
)

// supervisor runs all ranks once. One goroutine takes its events in turn, and never waits for the launcher's own output.
//
//	working --a rank fails--> reporting --grace--> stopping --grace, or a second request--> killed
//	   |                                              ^
//	   +------a stop signal, or a closed output-------+
//
// A stop signal cuts reporting short too. The attempt is over as soon as nothing is left to wait for, in any phase.
type supervisor struct {
	job     *Job
	out     *output
	group   *processGroup
	reports *rankreport.File
	env     []string

	ranks  []*process // those that have been started
	exited chan *process
	gone   chan *process

	phase     phase
	deadline  <-chan time.Time // the end of a grace period
	tendTicks <-chan time.Time // nil unless the ranks are stopping
	askedWith syscall.Signal   // the signal that has asked the ranks to stop

	// interruption is the launcher's own reason to end the job, as against a rank's failure.
	interruption *Failure
	signalledAt  time.Time // of the first stop signal
}

type phase int

const (
	working   phase = iota
	reporting       // a rank has failed, and the others may say what they know
	stopping        // the ranks have been asked to stop
	killed
)

// tendPeriod is how often, while the ranks stop, the launcher looks at the processes whose end it is not told of.
const tendPeriod = 100 * time.Millisecond

// attempt starts all ranks, and returns when they and all that they started are gone.
func (j *Job) attempt(restarts int, out *output, signals <-chan os.Signal) *Failure {
	s := &supervisor{job: j, out: out, exited: make(chan *process, j.Ranks), gone: make(chan *process, j.Ranks)}
	var err error
	if s.env, err = j.environment(restarts); err != nil {
		return launcherFailure(err)
	}
	if s.reports, err = rankreport.Create(j.Ranks); err != nil {
		out.say("the first rank to exit will count as the first to fail, for lack of a temporary file: %v", err)
	}
	defer func() { _ = s.reports.Remove() }() // a stray temporary file is no reason to fail the job
	if s.group, err = newProcessGroup(s.reports.Path()); err != nil {
		return launcherFailure(err)
	}

	out.resetPatience()
	s.startRanks(signals)
	// A program whose wrapper has sent its output elsewhere shows only in the system's list of processes.
	for slices.ContainsFunc(s.ranks, s.awaits) || (s.phase == stopping && s.group.tend(s.askedWith)) {
		s.step(signals)
	}
	s.clearUp(signals)
	return s.outcome()
}

// startRanks looks for signals between the ranks, so that none is started in a job that has been told to stop.
func (s *supervisor) startRanks(signals <-chan os.Signal) {
	for s.phase == working && len(s.ranks) < s.job.Ranks {
		select {
		case sig := <-signals:
			s.onSignal(sig)
		case <-s.out.closed:
			s.onClosedOutput()
		default:
			s.startRank(len(s.ranks))
		}
	}
}

func (s *supervisor) startRank(rank int) {
	env := append(s.job.rankEnvironment(s.env, rank), s.reports.Variable(rank))
	p, err := startProcess(rank, s.job.Command, env, s.group, s.out)
	if err != nil {
		s.interrupt(launcherFailure(fmt.Errorf("rank %d: %w", rank, shortage.Explain(err))), syscall.SIGTERM)
		return
	}
	s.ranks = append(s.ranks, p)
	go p.watch(s.exited, s.gone)
}

// awaits tells whether the attempt must go on for a rank's sake. A wrapper script dies of a stop signal at once, while its
// program may be saving a checkpoint. So the grace period is also for all that a rank has started.
func (s *supervisor) awaits(p *process) bool {
	return p.exit == nil || (s.phase == stopping && !p.gone)
}

func (s *supervisor) step(signals <-chan os.Signal) {
	select {
	case <-s.tendTicks:
		s.group.tend(s.askedWith)
	case p := <-s.exited:
		s.onExit(p)
	case p := <-s.gone:
		p.gone = true
	case sig := <-signals:
		s.onSignal(sig)
	case <-s.out.closed:
		s.onClosedOutput()
	case <-s.deadline:
		s.onDeadline()
	}
}

// clearUp kills what the ranks have left behind, and waits until their output has been taken.
func (s *supervisor) clearUp(signals <-chan os.Signal) {
	s.killAll()
	for slices.ContainsFunc(s.ranks, func(p *process) bool { return !p.gone }) {
		s.step(signals)
	}
}

func (s *supervisor) onExit(p *process) {
	p.exit = newExit(p.cmd.ProcessState, s.phase >= stopping)
	if !p.exit.asked {
		p.report = s.reports.Read(p.rank)
	}
	if s.phase == stopping && p.exit.signal != 0 && p.exit.signal != s.askedWith {
		s.out.say("rank %d died while it was stopping, so work that was being saved may be lost: %v", p.rank, p.exit.text)
	}
	if s.phase == working && p.exit.status != 0 {
		s.phase = reporting
		s.startGrace()
	}
}

func (s *supervisor) onDeadline() {
	switch s.phase {
	case reporting:
		s.askToStop(syscall.SIGTERM)
	case stopping:
		s.kill(fmt.Sprintf("at the end of the grace period of %v", s.job.Grace), "allow more time with --grace")
	}
}

// onClosedOutput ends the job, as any program ends when the next in its pipeline has.
func (s *supervisor) onClosedOutput() {
	if s.interruption == nil {
		s.interrupt(closedOutputFailure(), syscall.SIGTERM)
	}
}

func (s *supervisor) onSignal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	switch signalKinds[sig] {
	case stopSignal:
		s.onStopSignal(number)
	case warningSignal:
		s.group.signal(number)
		if len(s.ranks) < s.job.Ranks {
			// It cannot be kept for them, since it would kill a process that has yet to install its handler.
			s.out.say("the signal %q came when only %d of %d ranks had been started", sig, len(s.ranks), s.job.Ranks)
		}
	case suspendSignal:
		s.group.signal(number)
		s.out.suspend()
		suspendLauncher()
		s.deadline = nil // time that the ranks cannot use must not count against them
	case resumeSignal:
		s.out.resume()
		s.group.signal(number)
		if s.deadline == nil && (s.phase == reporting || s.phase == stopping) {
			s.startGrace()
		}
	}
}

// echoTime is how long a repeated SIGTERM or SIGHUP counts as the same request. The command timeout signals both a process
// and its group, and both a shell and the kernel tell of a hang-up.
const echoTime = time.Second

func (s *supervisor) onStopSignal(sig syscall.Signal) {
	fromKeyboard := sig == syscall.SIGINT || sig == syscall.SIGQUIT
	switch {
	case s.signalledAt.IsZero():
		s.signalledAt = time.Now()
		s.out.hurry(longPatience)
		s.interrupt(signalFailure(sig), sig)
	case fromKeyboard || time.Since(s.signalledAt) > echoTime:
		s.out.hurry(shortPatience)
		if s.phase == stopping {
			s.kill("at a second signal", "after one signal the ranks get the time of --grace")
		}
	}
}

// interrupt ends the job for good. The ranks are asked only once, since many programs die of a second signal.
func (s *supervisor) interrupt(reason *Failure, sig syscall.Signal) {
	s.interruption = reason
	if s.phase < stopping {
		s.askToStop(sig)
	}
}

func (s *supervisor) askToStop(sig syscall.Signal) {
	for _, p := range s.ranks {
		if p.exit == nil {
			p.report = s.reports.Read(p.rank) // what it reports from now on is the launcher's doing
		}
	}
	s.phase, s.askedWith = stopping, sig
	s.out.setPatience(min(shortPatience, s.job.Grace/4)) // a rank that is held up in a write cannot save its work
	s.group.askToStop(sig)
	s.tendTicks = time.Tick(tendPeriod)
	s.startGrace()
}

func (s *supervisor) startGrace() { s.deadline = time.After(s.job.Grace) }

func (s *supervisor) kill(when, advice string) {
	var ranks []string
	for _, p := range s.ranks {
		if s.awaits(p) {
			ranks = append(ranks, strconv.Itoa(p.rank))
		}
	}
	victims := "ranks " + strings.Join(ranks, ", ")
	switch len(ranks) {
	case 0:
		victims = "what the ranks had started"
	case 1:
		victims = "rank " + ranks[0]
	}
	s.out.say("killed %s %s, so work that was being saved is lost: %s", victims, when, advice)
	s.killAll()
}

func (s *supervisor) killAll() {
	s.phase, s.deadline, s.tendTicks = killed, nil, nil
	s.group.kill()
	for _, p := range s.ranks {
		p.stopWaiting()
	}
}

func (s *supervisor) outcome() *Failure {
	failure := firstFailure(s.ranks)
	if s.interruption == nil {
		return failure
	}
	if failure != nil && s.signalledAt.IsZero() {
		failure.final = true // The launcher's own trouble came later, and must not hide the rank's status.
		s.out.say("%v", s.interruption)
		return failure
	}
	if failure != nil {
		s.out.say("%v", failure)
	}
	return s.interruption
}
