package agree

import "time"

// watch notices a transfer that has stopped, and finds a rank to blame.
//
// A transfer that stands still on this rank may be moving between others, and a rank cannot see whom it waits for inside
// a back end. So a rank that is stuck for a whole tick says so to its neighbours, and they to theirs. From then on, every
// rank sends each neighbour a pulse at each tick, with the moves that have been made on its side of that link. Each rank
// so learns the sum over all ranks. If the sum stands still too, the transfer has stalled, and a rank that sends no
// pulses is the cause.
//
// While no rank is stuck, nothing is sent.
type watch struct {
	limits Limits
	sides  []side // one for each neighbour that can be heard

	moves int // this rank's, at the last tick
	stuck bool

	total  int           // the moves of all ranks
	still  time.Duration // how long this rank has been stuck at that total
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

// standstill is a watch's finding. The zero value says that there is nothing new.
type standstill struct {
	warn, fail bool
	silent     int // or nobody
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

// alert tells whether some rank is stuck.
func (w *watch) alert() bool { return w.summary(nil).stuck }

// summary speaks for all ranks but those behind one side, which may be nil.
func (w *watch) summary(except *side) pulse {
	sum := pulse{stuck: w.stuck, moves: w.moves, silent: nobody}
	for i := range w.sides {
		s := &w.sides[i]
		if s == except {
			continue
		}
		sum.stuck = sum.stuck || s.heard.stuck
		sum.moves += s.heard.moves
		switch {
		case sum.silent != nobody:
		case reached(s.quiet, silentTicks*w.limits.period()):
			sum.silent = s.rank
		default:
			sum.silent = s.heard.silent
		}
	}
	return sum
}

// tick takes whether this rank has a transfer under way, and the moves that it has made so far. It appends the pulses to
// send.
func (w *watch) tick(send []envelope, elapsed time.Duration, busy bool, moves int) ([]envelope, standstill) {
	pulsesWereDue := w.alert()
	for i := range w.sides {
		w.sides[i].quiet += elapsed
		if !pulsesWereDue {
			w.sides[i].quiet = 0
		}
	}
	w.stuck = busy && moves == w.moves
	w.moves = moves

	all := w.summary(nil)
	w.still += elapsed
	if !w.stuck || all.moves != w.total {
		w.total, w.still, w.warned = all.moves, 0, false
	}
	found := standstill{warn: reached(w.still, w.limits.Warning) && !w.warned, fail: reached(w.still, w.limits.Timeout), silent: all.silent}
	w.warned = w.warned || found.warn
	return w.appendPulses(send, all.stuck), found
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
		if p := w.summary(s); due || p.stuck != s.sent.stuck || p.silent != s.sent.silent {
			s.sent = p
			send = append(send, envelope{message: message{signal: p}, to: setOf(s.neighbour)})
		}
	}
	return send
}

// isolate leaves the watch with this rank's own moves, once its links have ended.
func (w *watch) isolate() { w.sides = nil }
