package engine

import (
	"time"

	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what an engine keeps only for its status.
type statusState struct {
	entry     liveset.Entry
	sightings liveset.Sightings[opSighting]
}

// opSighting has an op's time start again when it gets a worker.
type opSighting struct {
	seq   uint64
	phase live.Phase
}

func init() {
	liveset.EngineID = func(e liveset.Engine) uint64 { return e.(*Engine).status.entry.ID() }
}

func (e *Engine) publishStatus() { liveset.Add(&e.status.entry, e, (*Engine).Status) }

// withdrawStatus follows Close. If that has given up on some ops, they are what the user will look for, so the status stays
// until a later Close, or until the engine is collected.
func (e *Engine) withdrawStatus() {
	if e.Stats().Pending == 0 {
		e.status.entry.Remove()
	}
}

// Status says what the engine is doing now. Its waits are the ops that wait for no other op: those that run, that are
// async and not done, or that are in line for a worker.
//
// It waits for no op, and may be called inside one and after Close. It holds pushes up while it copies the pending ops.
func (e *Engine) Status() live.Status {
	stats := e.Stats()
	s := live.Status{
		Kind: live.KindEngine, ID: e.status.entry.ID(), State: live.StateOpen, Rank: -1,
		Pending: stats.Pending, Ended: stats.Pushed - stats.Pending, Failed: stats.Failed,
	}
	e.deps.Lock()
	phase, stalled := e.phase, e.watchdog.Stalled()
	e.deps.Unlock()
	switch {
	case phase == closed && s.Pending == 0:
		s.State = live.StateClosed
	case phase != open:
		s.State = live.StateClosing
	}
	if s.Pending == 0 {
		return s
	}

	roots, more := e.snapshot().Roots(liveset.MaxListed)
	now := time.Now()
	keys, waits := make([]opSighting, len(roots)), make([]live.Wait, len(roots))
	for i, op := range roots {
		waits[i] = live.Wait{Name: op.Name, Phase: phaseOf(op), Site: op.Site.String(), Since: now}
		if op.Seq <= stalled.Pushed {
			waits[i].Since = now.Add(-stalled.For) // While no op ends, none becomes ready.
		}
		keys[i] = opSighting{op.Seq, waits[i].Phase}
	}
	e.status.sightings.Date(keys, waits)
	liveset.AddWaits(&s, waits...)
	s.MoreWaits += more
	return s
}

func phaseOf(op *snapshot.Op) live.Phase {
	switch {
	case op.Queued:
		return live.PhaseQueued
	case op.Kind == snapshot.Async:
		return live.PhaseAsync
	}
	return live.PhaseRunning
}
