package agree

import "time"

// watch notices a transfer that has stopped, and finds a rank to blame.
//
// A transfer that stands still on this rank may be moving between others, and a rank cannot see whom it waits for inside
// a back end. So a rank that is busy with transfers at two ticks in a row says so to its neighbours, and they to theirs.
// From then on, every rank sends each neighbour a pulse at each tick, with the moves that have been made on its side of
// that link. Each rank so learns the sum over all ranks. If the sum stands still, the transfer has stalled, and a rank that
// sends no pulses is the cause. If it moves, a rank that has finished its own share knows why the next decision is late.
//
// While no rank is busy for so long, nothing is sent.
type watch struct {
	limits Limits
	sides  []side // one for each neighbour that can be heard

	// These are this rank's, at the last tick.
	moves          int
	busy, longBusy bool // then, and also at the tick before

	total  int           // the moves of all ranks
	still  time.Duration // how long this rank has been busy at that total
	warned bool
}

// side is a neighbour, and what is known of all ranks behind it.
type side struct {
	neighbour, rank int
	heard, sent     pulse
	quiet           time.Duration // since its last pulse, while pulses are due
}

// silentTicks is how many pulses a neighbour must miss to be blamed. It is less than half of the shortest limit, so that
// the news has spread when that is reached.
const silentTicks = 3

// finding is what a watch has to say at a tick.
type finding struct {
	moved      bool // some rank's transfer has, since the last one
	warn, fail bool // this rank's has stood still for that limit
	silent     int  // or nobody
}

func newWatch(p place, limits Limits) *watch {
	w := &watch{limits: limits}
	for neighbour, rank := range p.neighbours {
		if rank != nobody {
			w.sides = append(w.sides, side{neighbour: neighbour, rank: rank, heard: pulse{silent: nobody}, sent: pulse{silent: nobody}})
		}
	}
	return w
}

// alert tells whether some rank has long been busy.
func (w *watch) alert() bool { return w.summary(nil).longBusy }

// summary speaks for all ranks but those behind one side, which may be nil.
func (w *watch) summary(except *side) pulse {
	sum := pulse{longBusy: w.longBusy, moves: w.moves, silent: nobody}
	for i := range w.sides {
		s := &w.sides[i]
		if s == except {
			continue
		}
		sum.longBusy = sum.longBusy || s.heard.longBusy
		sum.moves += s.heard.moves
		switch {
		case sum.silent != nobody:
		case reached(s.quiet, silentTicks*w.limits.Period()):
			sum.silent = s.rank
		default:
			sum.silent = s.heard.silent
		}
	}
	return sum
}

// tick takes whether this rank has a transfer under way, and the moves that it has made so far. It appends the pulses to
// send.
func (w *watch) tick(send []envelope, elapsed time.Duration, busy bool, moves int) ([]envelope, finding) {
	pulsesWereDue := w.alert()
	for i := range w.sides {
		w.sides[i].quiet += elapsed
		if !pulsesWereDue {
			w.sides[i].quiet = 0
		}
	}
	w.moves, w.busy, w.longBusy = moves, busy, busy && w.busy

	all := w.summary(nil)
	w.still += elapsed
	moved := all.moves != w.total
	if moved || !w.longBusy {
		w.total, w.still, w.warned = all.moves, 0, false
	}
	found := finding{
		moved: moved, warn: reached(w.still, w.limits.Warning) && !w.warned, fail: reached(w.still, w.limits.Timeout), silent: all.silent,
	}
	w.warned = w.warned || found.warn
	return w.appendPulses(send, all.longBusy), found
}

// receive takes a neighbour's pulse, and appends those that pass its news on.
func (w *watch) receive(send []envelope, from int, p pulse) []envelope {
	for i := range w.sides {
		if s := &w.sides[i]; s.neighbour == from {
			s.heard, s.quiet = p, 0
		}
	}
	return w.appendPulses(send, false)
}

// appendPulses leaves out those that tell only of moves, unless they are due.
func (w *watch) appendPulses(send []envelope, due bool) []envelope {
	for i := range w.sides {
		s := &w.sides[i]
		if p := w.summary(s); due || p.longBusy != s.sent.longBusy || p.silent != s.sent.silent {
			s.sent = p
			send = append(send, envelope{message: message{signal: p}, to: setOf(s.neighbour)})
		}
	}
	return send
}

// isolate leaves the watch with this rank's own moves, once its links have ended.
func (w *watch) isolate() { w.sides = nil }
