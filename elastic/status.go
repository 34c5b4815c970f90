package elastic

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// Status says what this process is doing now in the job. Once v has ended, that may be between views or in a later one. The
// view's session has a status of its own. Before the first view and in a spare, package status gives the same.
//
// It waits for no op and no other rank. It may be called from any goroutine, also after train and [Run] have returned.
func (v *View) Status() live.Status { return v.process.readStatus() }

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
	return func() {
		p.status.hasEnded.Store(true)
		p.status.entry.Remove()
	}
}

func (p *process) readStatus() live.Status {
	s := live.Status{Kind: live.KindElastic, ID: p.status.entry.ID(), EngineID: liveset.EngineID(p.engine), Rank: -1}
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
		s.State = live.StateClosed
		return s
	case isSpare:
		s.State, awaited = live.StateSpare, p.obstacleOr("a place in a view")
	case v == nil:
		s.State, awaited = live.StateStarting, p.obstacleOr("the first view")
	case v.isSealed.Load():
		s.State, awaited = live.StateRegrouping, p.obstacleOr("the next view")
	case !isReady:
		s.State, awaited = live.StateRegrouping, "the start of the view"
	case v.waiting.Load() > 0:
		s.State, awaited = live.StateOpen, fmt.Sprint("the vote on step ", replica.Step)
	default:
		s.State = live.StateOpen
	}
	if failure != nil {
		s.State, s.Error = live.StateFailed, liveset.Text(failure.Error())
	} else if p.isLeaving() {
		s.State = live.StateClosing
	}
	var sightings []waitSighting
	if awaited != "" {
		sightings = []waitSighting{{awaited, s.View}}
		s.Waits = []live.Wait{{Name: awaited, Phase: live.PhaseWaiting, Since: time.Now()}}
	}
	p.status.sightings.Date(sightings, s.Waits)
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
