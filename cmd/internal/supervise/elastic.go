package supervise

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// elasticMode is for a job that outlives its processes. One that dies is replaced alone, and the others are left in peace.
//
// Exits do not show how such a job is doing, so the mode goes by the standings that the processes tell. It reads them at
// each exit and at each tick. It ends the working phase in three cases:
//
//   - A process says Hopeless. That is like a failure in a fixed job.
//   - A death could not be made good, and all the rest have said TooFew for a grace period.
//   - The job has finished, and for a grace period only processes have been left that do not know it.
type elasticMode struct {
	s          *supervisor
	ticker     <-chan time.Time
	rendezvous rendezvous

	jobHasBegun bool
	restarts    int
	history     history
	leftovers   leftovers

	// stuckIn has been the job's impasse since stuckSince.
	stuckIn    impasse
	stuckSince time.Time
}

// impasse is a state of the job that the launcher ends if it lasts.
type impasse int

const (
	noImpasse impasse = iota
	tooFewLeft
	onlyLatecomersLeft
)

const leaveVariable = "VARFLOW_LEAVE_TIMEOUT"

func newElasticMode(s *supervisor) *elasticMode {
	return &elasticMode{s: s, ticker: time.Tick(tendPeriod), leftovers: leftovers{s: s}}
}

func (m *elasticMode) prepare() (err error) {
	s := m.s
	if s.reports, err = rankreport.Create(s.job.Ranks); err != nil {
		return fmt.Errorf("--min-ranks needs a temporary file, to learn when the job has finished: %w", err)
	}
	r, err := chooseRendezvous()
	s.folder = r.temporaryFolder
	if err != nil {
		return err
	}
	s.env = append(s.env,
		"VARFLOW_MIN_RANKS="+strconv.Itoa(*s.job.MinRanks), rendezvousVariable+"="+r.address, secretVariable+"="+r.secret)
	if strings.TrimSpace(os.Getenv(leaveVariable)) == "" {
		// A rank that waited for the end of a long step would be killed before it had written its checkpoint.
		s.env = append(s.env, leaveVariable+"="+max(s.job.Grace/3, time.Millisecond).String())
	}
	m.rendezvous = r
	return nil
}

func (m *elasticMode) onStart() {
	m.s.out.say("%s", m.rendezvous.invitation(m.s.job.Command, m.s.folderAssignments()))
}

func (m *elasticMode) onExit(p *process) {
	m.s.group.forget(p.cmd)
	end := processEnd{rank: p.rank, exit: *p.exit, standing: m.readStanding(p)}
	m.readStandings()
	if end.isDeath() {
		m.leftovers.add(p)
		end.replaced = m.replace(end)
	}
	m.history.noteEnd(end)
	m.judge()
}

// replace starts a process in the place of one that has died, if it may, and says what it has done.
func (m *elasticMode) replace(dead processEnd) (replaced bool) {
	s := m.s
	if m.history.jobIsOver() {
		// A process that knows of the end is named in the outcome, if its status matters.
		if dead.standing == rankreport.Working || dead.standing == rankreport.TooFew {
			s.out.say("%v; it is not replaced, since the job is over", dead)
		}
		return false
	}
	if !s.mayStart() {
		return false
	}
	if m.restarts == s.job.MaxRestarts {
		s.out.say("%v; it is not replaced, since no restart is left (--max-restarts is %d)", dead, s.job.MaxRestarts)
		return false
	}
	p, err := m.startReplacement(dead.rank)
	if err != nil {
		s.out.say("%v; it cannot be replaced: %v", dead, err)
		return false
	}
	s.ranks[dead.rank] = p
	m.restarts++
	s.out.say("%v; replaced it, restart %d of %d", dead, m.restarts, s.job.MaxRestarts)
	return true
}

// startReplacement does not hand on the dead process's slot, to which a program may still write whose wrapper has died.
func (m *elasticMode) startReplacement(rank int) (*process, error) {
	used := map[int]bool{}
	for _, p := range slices.Concat(m.s.ranks, m.leftovers.owners()) {
		used[p.slot] = true
	}
	slot := 0
	for used[slot] {
		slot++
	}
	if err := m.s.reports.Reset(slot); err != nil {
		return nil, err
	}
	return m.s.start(rank, slot, m.restarts+1)
}

func (m *elasticMode) ticks() <-chan time.Time { return m.ticker }

func (m *elasticMode) onTick() {
	m.readStandings()
	m.leftovers.tend()
	m.judge()
}

func (m *elasticMode) readStanding(p *process) rankreport.Standing {
	standing, tookPart := m.s.reports.Standing(p.slot)
	m.history.noteStanding(p.rank, standing, tookPart)
	if tookPart && !m.jobHasBegun {
		// If the rendezvous is deleted from now on, a replacement must not begin a second job there.
		m.jobHasBegun = true
		m.s.env = append(m.s.env, "VARFLOW_JOIN_ONLY=1")
	}
	return standing
}

func (m *elasticMode) readStandings() {
	for _, p := range slices.Concat(m.s.ranks, m.leftovers.owners()) {
		m.readStanding(p)
	}
}

// judge ends the working phase if the job has failed, or has been in one impasse for a whole grace period.
func (m *elasticMode) judge() {
	s := m.s
	if m.history.jobIsHopeless() {
		s.fail()
	}
	if s.phase != working {
		return
	}
	if now := m.impasse(); now != m.stuckIn {
		m.stuckIn, m.stuckSince = now, time.Now()
	}
	if m.stuckIn == noImpasse || !s.graceHasPassed(m.stuckSince) {
		return
	}
	if m.stuckIn == tooFewLeft {
		s.out.say("stopping the job, since it has had too few ranks for %v: allow more --max-restarts, or more --grace to add a "+
			"process by hand", s.job.Grace)
	} else {
		s.out.say("the job has finished, so the processes that have not joined it are stopped")
	}
	s.askToStop(syscall.SIGTERM)
}

func (m *elasticMode) impasse() impasse {
	living, saying := 0, map[rankreport.Standing]int{}
	for _, p := range m.s.ranks {
		if p.exit == nil {
			living++
			saying[m.readStanding(p)]++
		}
	}
	switch {
	case living == 0:
		return noImpasse
	case m.history.jobHasFinished() && saying[rankreport.Finished]+saying[rankreport.TooLate] == 0:
		return onlyLatecomersLeft
	case m.history.lastLoss != nil && saying[rankreport.TooFew] == living:
		return tooFewLeft
	}
	return noImpasse
}

func (m *elasticMode) busy() bool { return m.leftovers.busy() }

func (m *elasticMode) onKill() { m.leftovers.kill() }

func (m *elasticMode) outcome() *Failure {
	m.readStandings()
	if m.history.jobFinishedElsewhere() {
		m.s.out.say("the job at this rendezvous was finished earlier, or by other processes; a new job needs a new %s",
			rendezvousVariable)
	}
	return m.history.failure()
}
