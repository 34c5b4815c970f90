package supervise

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/comm/statuspost"
)

// supervisor runs all ranks once. One goroutine takes its events in turn, and never waits for the launcher's own output.
//
//	working --a rank fails--> reporting --grace--> stopping --grace, or a second request--> killed
//	   |                                              ^
//	   +------a stop signal, or a closed output-------+
//
// A stop signal cuts reporting short too. The attempt is over as soon as nothing is left to wait for, in any phase.
// Whether a rank's failure ends the working phase is for the mode to say.
type supervisor struct {
	job     *Job
	mode    mode
	signals <-chan os.Signal
	out     *output
	group   *processGroup
	reports *rankreport.File
	env     []string
	id      string // VARFLOW_JOB
	folder  string // a temporary one that the mode has made, or ""

	statusFolder, flightFolder string // "" if the job has none

	ranks      []*process // the latest process of each rank that has been started
	exited     chan *process
	gone       chan *process
	unfinished int // the processes that have not gone, replaced ones too

	phase     phase
	deadline  <-chan time.Time // the end of a grace period
	tendTicks <-chan time.Time // nil unless the ranks are stopping
	askedWith syscall.Signal   // the signal that has asked the ranks to stop
	suspended bool
	resumedAt time.Time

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
	s := &supervisor{
		job: j, signals: signals, out: out, id: rand.Text(), exited: make(chan *process, j.Ranks), gone: make(chan *process, j.Ranks),
	}
	s.mode = newMode(s)
	defer s.removeTemporaries()
	var err error
	if s.env, err = j.environment(); err != nil {
		return launcherFailure(err)
	}
	if err = s.mode.prepare(); err != nil {
		return launcherFailure(err)
	}
	if err = s.prepareDiagnostics(); err != nil {
		return launcherFailure(err)
	}
	if s.group, err = newProcessGroup(s.reports.Path(), s.folder); err != nil {
		return launcherFailure(err)
	}

	out.resetPatience()
	s.mode.onStart()
	s.startRanks(restarts)
	// A program whose wrapper has sent its output elsewhere shows only in the system's list of processes.
	for slices.ContainsFunc(s.ranks, s.awaits) || s.mode.busy() || (s.phase == stopping && s.group.tend(s.askedWith)) {
		s.step()
	}
	s.clearUp()
	return s.outcome()
}

// removeTemporaries ignores errors, since a stray temporary file is no reason to fail the job.
func (s *supervisor) removeTemporaries() {
	_ = s.reports.Remove()
	_ = os.RemoveAll(s.folder)
	if s.statusFolder != "" {
		statuspost.RemoveSecret(s.statusFolder, s.secret())
	}
}

func (s *supervisor) startRanks(restarts int) {
	for len(s.ranks) < s.job.Ranks && s.mayStart() {
		rank := len(s.ranks)
		p, err := s.start(rank, rank, restarts)
		if err != nil {
			s.interrupt(launcherFailure(fmt.Errorf("rank %d: %w", rank, err)), syscall.SIGTERM)
			return
		}
		s.ranks = append(s.ranks, p)
	}
}

// mayStart first takes the signals that have come, so that no process is started in a job that has been told to stop.
func (s *supervisor) mayStart() bool {
	for s.phase == working {
		select {
		case sig := <-s.signals:
			s.onSignal(sig)
		case <-s.out.closed:
			s.onClosedOutput()
		default:
			return true
		}
	}
	return false
}

func (s *supervisor) start(rank, slot, restarts int) (*process, error) {
	own := identity(s.id, rank, restarts)
	env := slices.Concat(s.job.rankEnvironment(s.env, rank), own, []string{s.reports.Variable(slot)})
	p, err := startProcess(rank, s.job.Command, env, s.group, s.out)
	if err != nil {
		return nil, shortage.Explain(err)
	}
	p.slot, p.identity = slot, own
	s.unfinished++
	go p.watch(s.exited, s.gone)
	return p, nil
}

// awaits tells whether the attempt must go on for a rank's sake. A wrapper script dies of a stop signal at once, while its
// program may be saving a checkpoint. So the grace period is also for all that a rank has started.
func (s *supervisor) awaits(p *process) bool {
	return p.exit == nil || (s.phase == stopping && !p.gone)
}

func (s *supervisor) step() {
	select {
	case <-s.mode.ticks():
		s.mode.onTick()
	case <-s.tendTicks:
		s.group.tend(s.askedWith)
	case p := <-s.exited:
		s.onExit(p)
	case p := <-s.gone:
		p.gone = true
		s.unfinished--
	case sig := <-s.signals:
		s.onSignal(sig)
	case <-s.out.closed:
		s.onClosedOutput()
	case <-s.deadline:
		s.onDeadline()
	}
}

// clearUp kills what the ranks have left behind, and waits until their output has been taken.
func (s *supervisor) clearUp() {
	s.killAll()
	for s.unfinished > 0 {
		s.step()
	}
}

func (s *supervisor) onExit(p *process) {
	p.exit = newExit(p.cmd.ProcessState, s.phase >= stopping)
	if !p.exit.asked {
		p.report = s.reports.Read(p.slot)
	}
	if s.phase == stopping && p.exit.signal != 0 && p.exit.signal != s.askedWith {
		s.out.say("rank %d died while it was stopping, so work that was being saved may be lost: %v", p.rank, p.exit.text)
	}
	s.mode.onExit(p)
}

// fail gives the ranks the grace period to say what they know, before they are stopped.
func (s *supervisor) fail() {
	if s.phase == working {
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
		s.suspended, s.deadline = true, nil // time that the ranks cannot use must not count against them
	case resumeSignal:
		s.suspended, s.resumedAt = false, time.Now()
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
			p.report = s.reports.Read(p.slot) // what it reports from now on is the launcher's doing
		}
	}
	s.phase, s.askedWith = stopping, sig
	s.out.setPatience(min(shortPatience, s.job.Grace/4)) // a rank that is held up in a write cannot save its work
	s.group.askToStop(sig)
	s.tendTicks = time.Tick(tendPeriod)
	s.startGrace()
}

func (s *supervisor) startGrace() { s.deadline = time.After(s.job.Grace) }

// graceHasPassed tells whether the job has run for a whole grace period since a time, without being suspended.
func (s *supervisor) graceHasPassed(since time.Time) bool {
	return !s.suspended && min(time.Since(since), time.Since(s.resumedAt)) >= s.job.Grace
}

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
	s.mode.onKill()
	s.group.kill()
	for _, p := range s.ranks {
		p.stopWaiting()
	}
}

func (s *supervisor) outcome() *Failure {
	failure := s.mode.outcome()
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
