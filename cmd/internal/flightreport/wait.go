package flightreport

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/comm/flight"
)

// wait is some ranks that wait for others in one call, or did until that failed.
type wait struct {
	log     *sharedLog
	first   call // of the first waiter
	waiters ranks
	awaited ranks // none if the data is moving
	longest time.Duration
	// hasStalled tells it from a wait that an abort or a loss has merely cut short.
	hasStalled bool
	// isAhead says that it is a send or a receive, after which its rank has made a call that succeeded.
	isAhead bool
	// isHarmless says that it is no sign of trouble.
	isHarmless bool

	// These are only for a log that is matched.
	use *use
	attendance
}

func (j *job) newWait(l *sharedLog, waiting []call, awaited ranks) *wait {
	w := &wait{log: l, first: waiting[0], awaited: awaited}
	w.isAhead = l.kind == flight.Pair && w.first.Pushed < j.ranks[w.first.rank].lastSuccess
	for _, c := range waiting {
		r := j.ranks[c.rank]
		w.waiters = append(w.waiters, c.rank)
		w.longest = max(w.longest, r.waited(c.Entry))
		w.hasStalled = w.hasStalled || r.hasStalled(c.Entry)
	}
	return w
}

// waitsIn returns the waits of a log.
func (j *job) waitsIn(l *sharedLog) (waits []*wait) {
	for _, u := range l.uses {
		if a := j.attendanceOf(u); a != nil {
			w := j.newWait(l, a.waiting, a.lacking())
			w.use, w.attendance = u, *a
			waits = append(waits, w)
		}
	}
	if l.kind.IsMatched() {
		return waits
	}

	// The entries of any other log name whom they wait for. Those that differ only in their rank make one wait.
	type sameWait struct{ name, awaited string }
	var order []sameWait
	waiting := map[sameWait][]call{}
	for _, rank := range l.holders() {
		entries := l.copies[rank].Entries
		for i := range entries {
			e := &entries[i]
			if len(e.WaitsFor) == 0 || !j.isCurrent(rank) || (!e.State.IsPending() && !e.Cause.EndsAWait()) {
				continue
			}
			key := sameWait{e.Name, fmt.Sprint(e.WaitsFor)}
			calls := waiting[key]
			if calls == nil {
				order = append(order, key)
			}
			if calls == nil || calls[len(calls)-1].rank != rank {
				waiting[key] = append(calls, call{rank, e})
			}
		}
	}
	for _, key := range order {
		calls := waiting[key]
		awaited := union(calls[0].WaitsFor)
		// A worker that waits for its own server waits for no other rank. The server's log tells the rest.
		calls = slices.DeleteFunc(calls, func(c call) bool { return len(awaited) == 1 && c.rank == awaited[0] })
		if len(calls) > 0 {
			waits = append(waits, j.newWait(l, calls, awaited))
		}
	}
	return waits
}

// compareWaits puts first the wait that is most likely the cause of the others. When a rank skips a call, all others wait for it,
// and it waits for all others. So that is the wait for the fewest ranks, and then the earliest.
func compareWaits(a, b *wait) int {
	count := func(w *wait) int {
		if len(w.awaited) == 0 || w.first.isJoin() {
			return math.MaxInt
		}
		return len(w.awaited)
	}
	step := func(w *wait) int {
		if w.first.Step == nil {
			return math.MaxInt
		}
		return *w.first.Step
	}
	return cmp.Or(trueLast(a.isAhead, b.isAhead), cmp.Compare(count(a), count(b)), cmp.Compare(step(a), step(b)),
		trueLast(a.first.isOptimizers(), b.first.isOptimizers()), cmp.Compare(a.first.Offered, b.first.Offered))
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// line has the number of further waits among the same ranks.
func (w *wait) line(further int) string {
	what := nameOf(w.first)
	switch w.log.kind {
	case flight.Group, flight.Messages:
		what = groupCallOf(w.first)
	case flight.Server:
		what = fmt.Sprintf("a %s of %s", printable.Line(w.first.Shape), what)
	}
	if w.isAhead {
		what += " (pushed ahead)"
	}
	if further > 0 {
		what += fmt.Sprintf(" and %d more", further)
	}
	what += fmt.Sprintf(" in %s, for %v", w.log.title, w.longest)
	if len(w.awaited) == 0 {
		return fmt.Sprintf("%v %s in a call that all ranks have made: %s", w.waiters, w.waiters.verb("waits", "wait"), what)
	}
	return fmt.Sprintf("%v %s for %v: %s", w.waiters, w.waiters.verb("waits", "wait"), w.awaited, what)
}
