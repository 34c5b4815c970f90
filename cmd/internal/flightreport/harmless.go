package flightreport

import (
	"slices"
	"time"

	"github.com/varflow/varflow/internal/comm/flight"
)

// A sound job may wait for as long as it runs in a Join, or in a send or a receive that is pushed ahead. The stall warning for
// that has all ranks write records, which catch their other calls midway.

// maxPatience is half of the default stall warning. It bounds an estimate from a record that came long after the warning.
const maxPatience = 30 * time.Second

// mayLast tells whether a long wait need not be trouble.
func (w *wait) mayLast() bool { return w.isAhead || w.first.isJoin() }

// noteHarmless finds the waits that are no sign of trouble: those that may last, while the job gets on with other calls, and
// those that had only just begun.
func (a *analysis) noteHarmless() {
	patience := a.patience()
	getsOn := func(rank int) bool {
		r := a.job.ranks[rank]
		return a.job.isCurrent(rank) && r.lastSuccessEnded != 0 && between(r.lastSuccessEnded, timeOf(r.latest.Written)) < patience
	}
	for _, w := range a.waits {
		switch {
		case w.first.Cause == flight.Stall:
		case w.isAhead:
			w.isHarmless = slices.ContainsFunc(w.waiters, getsOn)
		case w.first.isJoin():
			w.isHarmless = slices.ContainsFunc(w.awaited, getsOn)
		default:
			w.isHarmless = w.longest < patience
		}
	}
}

// patience is half of the time after which a wait that may last has had its stall warning, or 0 if none has had one. A record
// does not have the limit itself.
func (a *analysis) patience() (patience time.Duration) {
	for _, w := range a.waits {
		if !w.mayLast() {
			continue
		}
		var soonest time.Duration
		for _, t := range a.job.ranks[w.first.rank].troubles {
			if after := between(w.first.Offered, timeOf(t.Written)); t.Cause == flight.StallWarning && after > 0 && (soonest == 0 || after < soonest) {
				soonest = after
			}
		}
		patience = max(patience, min(soonest/2, maxPatience))
	}
	return patience
}

// hasOnlyHarmlessWaits is also true if there are none.
func (a *analysis) hasOnlyHarmlessWaits() bool {
	return !slices.ContainsFunc(a.waits, func(w *wait) bool { return !w.isHarmless })
}
