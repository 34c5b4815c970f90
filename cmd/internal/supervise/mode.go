package supervise

import (
	"time"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// mode decides what the end of a process means for the job. The supervisor calls it from its one goroutine.
type mode interface {
	// prepare makes the supervisor's file of reports, and whatever else the ranks need before they start.
	prepare() error
	// onStart comes just before the ranks start, when the reaper is ready to remove what prepare has made.
	onStart()
	onExit(p *process)
	// ticks tells when to call onTick. It may be nil.
	ticks() <-chan time.Time
	onTick()
	// busy tells whether the attempt must go on although all ranks have exited.
	busy() bool
	// onKill comes just before the process group is killed.
	onKill()
	// outcome returns nil if the ranks have succeeded. All have exited.
	outcome() *Failure
}

func newMode(s *supervisor) mode {
	if s.job.MinRanks != nil {
		return newElasticMode(s)
	}
	return fixedMode{s}
}

// fixedMode is for a job that needs all its ranks, so that the first failure ends the attempt.
type fixedMode struct{ s *supervisor }

func (m fixedMode) prepare() (err error) {
	if m.s.reports, err = rankreport.Create(m.s.job.Ranks); err != nil {
		m.s.out.say("the first rank to exit will count as the first to fail, for lack of a temporary file: %v", err)
	}
	return nil
}

func (fixedMode) onStart() {}

func (m fixedMode) onExit(p *process) {
	if p.exit.status != 0 {
		m.s.fail()
	}
}

func (fixedMode) ticks() <-chan time.Time { return nil }

func (fixedMode) onTick() {}

func (fixedMode) busy() bool { return false }

func (fixedMode) onKill() {}

func (m fixedMode) outcome() *Failure { return firstFailure(m.s.ranks) }
