package oplog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/sched/dep"
)

// Op is an op that a log holds.
type Op struct {
	Seq uint64
	Turn
	// After lists, in order, the ops in the log that it had to follow.
	After []uint64
	// Started is the start of the window if the op's turn came earlier and has been lost. Of Turn, only the name is then known.
	Started, Returned, Ended time.Time
	// Running says that the op has not ended. Ended is then the time of the reading.
	Running bool
	Outcome uint8
	Failure *dep.Failure
}

// Window is what a log holds at one moment: all ops that have ended since some time, and those that are running.
type Window struct {
	// From is that time. It is zero if no op has been lost.
	From time.Time
	// Ops is in push order.
	Ops []Op
	// Dropped counts the ops that ended earlier.
	Dropped int
}

// fact is an entry with what it refers to.
type fact struct {
	*entry
	uses    []dep.WeakAccess
	failure *dep.Failure
}

// reading is a copy of a log.
type reading struct {
	made, at moment
	horizon  uint64
	turns    int    // all that the log has been told
	facts    []fact // in push order
	// started has the ops that the engine knows to be running.
	started map[uint64]string
}

// Read returns what the log holds. The engine goes on meanwhile, but for a worker whose chunk fills during the copying.
// An op may have been running for longer than the log remembers, so the engine is asked for those.
func (g *Log) Read(source Source) Window {
	r := g.copy(source.Started())
	w := Window{Ops: make([]Op, 0, len(r.facts))}
	if r.horizon != 0 {
		w.From = r.timeOf(r.horizon)
	}
	var order order
	for rest := r.facts; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].seq == rest[0].seq {
			n++
		}
		facts := rest[:n]
		rest = rest[n:]
		order.forgetReplaced(facts)
		if op, ok := r.op(facts); ok {
			op.After = order.join(facts)
			w.Ops = append(w.Ops, op)
		}
	}
	w.Dropped = max(r.turns-len(w.Ops), 0)
	return w
}

func (c *chunk) appendFacts(facts []fact) []fact {
	var firstUse uint16
	for i := range c.count {
		e := &c.entries[i]
		f := fact{entry: e, uses: c.uses[firstUse:e.endOfUses]}
		if e.failure != 0 {
			f.failure = c.failures[e.failure-1]
		}
		facts, firstUse = append(facts, f), e.endOfUses
	}
	return facts
}

func (g *Log) copy(started map[uint64]string) *reading {
	chunks := newChunks(len(g.chunks), len(g.chunks[0].entries))
	// What happens after r.at is left out, since the appenders are copied one after another.
	g.mu.Lock()
	r := &reading{made: g.made, at: now(), horizon: g.horizon, turns: g.lostTurns, started: started}
	firstSeq := g.firstSeq
	for i := range chunks {
		chunks[i].copyFrom(&g.chunks[i])
	}
	g.mu.Unlock()

	for i := range chunks {
		r.facts = chunks[i].appendFacts(r.facts)
	}
	for _, f := range r.facts {
		if f.kind == kindTurn && f.started <= r.at.ticks {
			r.turns++
		}
	}
	maps.DeleteFunc(started, func(seq uint64, _ string) bool { return r.horizon == 0 || seq < firstSeq })
	for seq := range started {
		// This says nothing, but makes sure that the op is looked at.
		r.facts = append(r.facts, fact{entry: &entry{seq: seq, kind: kindMoreUses}})
	}
	slices.SortFunc(r.facts, func(a, b fact) int { return cmp.Compare(a.seq, b.seq) })
	return r
}

// op puts the facts about one op together, and tells whether it belongs in the window.
func (r *reading) op(facts []fact) (_ Op, inWindow bool) {
	op := Op{Seq: facts[0].seq, Turn: Turn{Worker: -1}, Running: true}
	name, stillRunning := r.started[op.Seq]
	op.Name = name
	started, returned, ended := r.horizon, uint64(0), r.at.ticks
	hasTurn := false
	for _, f := range facts {
		if f.kind == kindTurn {
			op.Turn, started, hasTurn = f.Turn, f.started, true
		}
		switch {
		case f.stopped == 0 || f.stopped > r.at.ticks:
		case f.onlyReturned:
			returned = f.stopped
		default:
			op.Name, op.Running, op.Outcome, ended = f.Name, false, f.outcome, f.stopped
			op.Failure = f.failure
		}
	}
	switch {
	case started > r.at.ticks || ended < r.horizon:
		return op, false
	// An idle appender may still hold the turn of an op whose end has been lost.
	case op.Running && !stillRunning && !op.holdsAppender() && (!hasTurn || started < r.horizon):
		return op, false
	}
	switch {
	case op.Async && op.Worker < 0: // A library has started it, with no worker to give up.
		returned = started
	case returned == 0:
		returned = ended
	}
	// Cores may differ by a few ticks, and done may be called just as its op returns.
	ended = max(ended, started)
	returned = min(max(returned, started), ended)
	op.Started, op.Returned, op.Ended = r.timeOf(started), r.timeOf(returned), r.timeOf(ended)
	return op, true
}

// timeOf counts back from the reading, so that the error of the rate is least for the latest times.
func (r *reading) timeOf(ticks uint64) time.Time {
	perTick := float64(r.at.time.Sub(r.made.time)) / float64(max(r.at.ticks-r.made.ticks, 1))
	return r.at.time.Add(time.Duration(float64(int64(ticks-r.at.ticks)) * perTick))
}
