package flightreport

import (
	"cmp"
	"slices"
)

// analysis is what the records of one job show.
type analysis struct {
	job         *job
	waits       []*wait       // the likeliest cause first
	divergences []*divergence // the first first
}

func analyse(j *job) *analysis {
	a := &analysis{job: j}
	logs := j.sharedLogs()
	conflicts := map[*use]bool{}
	for _, l := range logs {
		for _, u := range l.uses {
			if d := conflictIn(u); d != nil {
				a.divergences, conflicts[u] = append(a.divergences, d), true
			}
		}
	}
	for _, l := range logs {
		for _, w := range j.waitsIn(l) {
			switch {
			case conflicts[w.use] && len(w.awaited) == 0: // These ranks had yet to hear the verdict.
			case !w.isOver:
				a.waits = append(a.waits, w)
			case w.lacksCalls() && !conflicts[w.use]:
				a.divergences = append(a.divergences, missingCallsIn(w, nil))
			}
		}
	}
	slices.SortStableFunc(a.divergences, func(a, b *divergence) int { return cmp.Compare(a.use.began(), b.use.began()) })
	slices.SortStableFunc(a.waits, compareWaits)
	for _, d := range a.divergences {
		d.isSurvived = j.hasSurvived(d.use)
	}

	a.noteHarmless()

	// Of the calls that are missing now, one is the cause. The rest follow from it, and are shown as waits.
	i := slices.IndexFunc(a.waits, func(w *wait) bool { return w.lacksCalls() && !w.isHarmless })
	if i >= 0 && a.isStuck() && !conflicts[a.waits[i].use] {
		a.divergences = append(a.divergences, missingCallsIn(a.waits[i], a.insteadOf(a.waits[i])))
	} else if a.firstNotSurvived() < 0 {
		a.noteEarlyClose()
	}
	return a
}

// noteEarlyClose adds the divergence of a call that lacks a rank which has closed in good order, and so has written no record.
func (a *analysis) noteEarlyClose() {
	closer := a.job.closer()
	if closer < 0 {
		return
	}
	i := slices.IndexFunc(a.waits, func(w *wait) bool { return w.use != nil && w.awaited.has(closer) && !w.first.isJoin() })
	if i < 0 { // A call that is made after the news of the closing is refused, and gets no entry.
		line := ranks{closer}.String() + ": did not make it, and closed"
		a.divergences = append(a.divergences, &divergence{odd: ranks{closer}, why: "a missing call", lines: []string{line}})
		return
	}
	w := *a.waits[i]
	w.missing, w.unready, w.unknown = ranks{closer}, nil, nil // The others may only have been slower.
	d := missingCallsIn(&w, nil)
	d.lines[len(d.lines)-1] += ", and closed"
	a.divergences = append(a.divergences, d)
}

// hasSurvived tells whether the job went on after a use had failed: a rank has since made a call that succeeded. Times are
// coarse, so a later use of the same name counts too. A call of another name does not, if it was already under way.
func (j *job) hasSurvived(u *use) bool {
	return slices.ContainsFunc(u.calls, func(c call) bool {
		isRepeated := u.serial != 0 && u.serial < u.log.lastSuccessOf[c.Name]
		return isRepeated || (c.Ended != 0 && c.Ended < j.ranks[c.rank].lastSuccess)
	})
}

// lacksCalls is false for a join, which lacks every rank that still has data.
func (w *wait) lacksCalls() bool { return len(w.missing)+len(w.unready) > 0 && !w.first.isJoin() }

// insteadOf returns a wait in which a rank that another lacks is waiting for that one's ranks in turn, or nil.
func (a *analysis) insteadOf(w *wait) *wait {
	for _, other := range a.waits {
		if len(w.missing) > 0 && !other.isAhead && other.waiters.has(w.missing[0]) && other.awaited.has(w.waiters[0]) {
			return other
		}
	}
	return nil
}
