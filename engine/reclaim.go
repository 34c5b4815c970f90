package engine

import (
	"slices"
	"time"
	"weak"
)

const (
	// reclaimPeriod is how long an engine must be next to idle before it gives memory back. A loop with longer pauses
	// than that can afford to take it again.
	reclaimPeriod = 500 * time.Millisecond
	// surplusFactor is how many times more tasks than it needs an engine that is at work may keep.
	surplusFactor = 4
	// burstTasks is more than the default MaxPending lets a steady program use. WaitAll gives so much back at once.
	burstTasks = 2 * defaultMaxPending
)

// reclaimer gives back the memory that a burst of ops has taken. Its timer runs only while there is some to give.
//
// A tick trims in two cases: ops have come and gone since the last one, but so few that far fewer tasks would have done; or
// nothing has been pushed or has ended, and it has not yet trimmed in this standstill.
//
// Its fields are under the push lock.
type reclaimer struct {
	armed   bool // the timer is running; also set once it has stopped, so that nothing starts it again
	stopped bool
	timer   *time.Timer
	// The engine's counts at the last tick, and whether it has been trimmed with those.
	pushed, ended uint64
	trimmed       bool
	// plans are those that have been replayed since the last trim.
	plans []weak.Pointer[plan]
}

func (e *Engine) armReclaimerLocked() {
	r := &e.reclaimer
	if r.armed {
		return
	}
	r.armed, r.trimmed = true, false
	r.pushed, r.ended = e.deps.Pushed(), e.tallies.ended()
	if r.timer == nil {
		r.timer = time.AfterFunc(reclaimPeriod, e.reclaim)
	} else {
		r.timer.Reset(reclaimPeriod)
	}
}

// noteReplayLocked sees to it that the spare replays of p are given back, and that no queue keeps p alive.
func (e *Engine) noteReplayLocked(p *plan) {
	if p.noted {
		return
	}
	p.noted = true
	r := &e.reclaimer
	if len(r.plans) == cap(r.plans) {
		r.plans = slices.DeleteFunc(r.plans, func(p weak.Pointer[plan]) bool { return p.Value() == nil })
		r.plans = slices.Grow(r.plans, len(r.plans))
	}
	r.plans = append(r.plans, p.self)
	e.armReclaimerLocked()
}

func (r *reclaimer) stop() {
	r.armed, r.stopped = true, true
	if r.timer != nil {
		r.timer.Stop()
	}
}

func (e *Engine) reclaim() {
	e.deps.Lock()
	defer e.deps.Unlock()
	r := &e.reclaimer
	if r.stopped {
		return
	}
	pushed, ended := e.deps.Pushed(), e.tallies.ended()
	stoodStill := pushed == r.pushed && ended == r.ended
	mostPending := pushed - r.ended // at any time since the last tick
	needsFew := mostPending <= uint64(max(keptTasks, e.deps.NodeSlots()/surplusFactor))
	trim := (stoodStill && !r.trimmed) || (!stoodStill && needsFew)
	if trim {
		keep := keptTasks
		if !stoodStill {
			keep = max(keep, int(mostPending))
		}
		e.trimLocked(keep)
	}
	for _, weakly := range r.plans {
		if p := weakly.Value(); p != nil {
			p.dropUnused()
		}
	}
	r.pushed, r.ended, r.trimmed = pushed, ended, trim || stoodStill

	if trim && e.deps.NodeSlots() <= keptTasks && !e.deps.HasStragglers() && len(r.plans) == 0 {
		r.armed = false
	} else {
		r.timer.Reset(reclaimPeriod)
	}
}

// trimLocked gives back the memory of ops that have ended, but keeps that of keep tasks.
func (e *Engine) trimLocked(keep int) {
	e.outside.dropFree()
	for _, p := range e.allPools() {
		p.trimLocked()
	}
	e.tasks.trim(&e.deps, keep)
	e.reclaimer.plans = slices.DeleteFunc(e.reclaimer.plans, func(weakly weak.Pointer[plan]) bool {
		p := weakly.Value()
		if p == nil {
			return true
		}
		p.noted = p.trim()
		return !p.noted
	})
}

// trimLocked shrinks the pool's queues. They also still point at tasks that they have held, and so keep those alive.
func (p *pool) trimLocked() {
	p.byPriority.Trim()
	p.pushed.Trim()
	p.inboxMu.Lock()
	p.inbox.Trim()
	p.inboxMu.Unlock()
	for _, s := range p.slots {
		s.outside.dropFree()
		s.trimWanted.Store(true)
		p.idle.Wake(s.owner.wakeUp)
	}
}
