package elastic

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// Job lets a program see its process's part in an elastic job while [Run] has the goroutine. Give it as Config.Job. The zero
// value is ready for use.
type Job struct{ process atomic.Pointer[process] }

// Status says what the process is doing now in the latest Run that was given j: in a view, between two, or as a spare. The
// view's session has a status of its own.
//
// It waits for no op and no other rank, and may be called from any goroutine, also before Run and after it has returned.
func (j *Job) Status() live.Status {
	if p := j.process.Load(); p != nil {
		return p.readStatus()
	}
	return live.Status{Kind: live.Job, State: live.Starting, Rank: -1}
}

// statusState is what a process keeps only for its status.
type statusState struct {
	entry     liveset.Entry
	sightings liveset.Sightings[waitSighting]
	hasEnded  atomic.Bool // Run has returned
	// The membership's goroutine writes these.
	isSpare, hasTooFewRanks, hasOutage atomic.Bool
}

type waitSighting struct {
	name string
	view int
}

// publishStatus returns the function for the end of Run.
func (p *process) publishStatus() (withdraw func()) {
	liveset.Add(&p.status.entry, p, (*process).readStatus)
	if p.cfg.Job != nil {
		p.cfg.Job.process.Store(p)
	}
	return func() {
		p.status.hasEnded.Store(true)
		p.status.entry.Remove()
	}
}

func (p *process) readStatus() live.Status {
	s := live.Status{Kind: live.Job, ID: p.status.entry.ID(), Engine: liveset.EngineID(p.engine), Rank: -1}
	p.mu.Lock()
	v, replica, failure := p.view, p.replica, p.failure
	isReady := v != nil && v.ready
	p.mu.Unlock()
	if replica.Holds {
		s.Step = new(replica.Step)
	}
	isSpare := p.status.isSpare.Load()
	if v != nil && !isSpare {
		s.View, s.Rank, s.Size = v.record.Number, v.rank, v.size
	}

	var awaited string
	switch {
	case p.status.hasEnded.Load():
		s.State = live.Closed
		return s
	case isSpare:
		s.State, awaited = live.Spare, p.obstacleOr("a place in a view")
	case v == nil:
		s.State, awaited = live.Starting, p.obstacleOr("the first view")
	case v.isSealed.Load():
		s.State, awaited = live.Regrouping, p.obstacleOr("the next view")
	case !isReady:
		s.State, awaited = live.Regrouping, "the start of the view"
	case v.waiting.Load() > 0:
		s.State, awaited = live.Open, fmt.Sprint("the vote on step ", replica.Step)
	default:
		s.State = live.Open
	}
	if failure != nil {
		s.State, s.Err = live.Failed, liveset.Text(failure.Error())
	} else if p.isLeaving() {
		s.State = live.Closing
	}
	if awaited != "" {
		s.Waits = []live.Wait{{Name: awaited, Phase: live.Waiting, Since: time.Now()}}
	}
	p.status.sightings.Date([]waitSighting{{awaited, s.View}}[:len(s.Waits)], s.Waits)
	return s
}

// obstacleOr names what keeps the job from its next view, if that is known.
func (p *process) obstacleOr(usual string) string {
	switch {
	case p.status.hasOutage.Load():
		return "the rendezvous"
	case p.status.hasTooFewRanks.Load():
		return "more processes"
	}
	return usual
}
