package jobstatus

import (
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// noRank is the number of a process that has none, such as a spare.
const noRank = -1

// rank is one rank's part of a process, or all of a process that has no rank.
type rank struct {
	number   int
	process  *Process
	statuses []*live.Status
	// isCurrent says that number is a rank of the job as it is now.
	isCurrent bool
}

// ranks returns those of all processes but the former ones.
func (j *Job) ranks() (ranks []*rank) {
	for i := range j.Processes {
		p := &j.Processes[i]
		if p.Former {
			continue
		}
		numbers := p.Ranks
		if len(numbers) == 0 {
			numbers = []int{noRank}
		}
		statuses := p.statusesByRank(numbers)
		for _, number := range numbers {
			ranks = append(ranks, &rank{number: number, process: p, statuses: statuses[number], isCurrent: number != noRank && j.fits(p)})
		}
	}
	return ranks
}

// statusesByRank gives a process's only rank all its engines. Among several ranks, each gets those that it is known to use.
func (p *Process) statusesByRank(numbers []int) map[int][]*live.Status {
	if p.Status == nil {
		return nil
	}
	byRank, byID := map[int][]*live.Status{}, map[uint64]*live.Status{}
	for i := range p.Status.Statuses {
		s := &p.Status.Statuses[i]
		byID[s.ID] = s
		switch {
		case s.Rank == noRank && len(numbers) == 1:
			byRank[numbers[0]] = append(byRank[numbers[0]], s)
		case s.Rank != noRank && s.Size == p.Size:
			byRank[s.Rank] = append(byRank[s.Rank], s)
			if e := byID[s.EngineID]; e != nil && !slices.Contains(byRank[s.Rank], e) { // An engine is older than its users.
				byRank[s.Rank] = append(byRank[s.Rank], e)
			}
		}
	}
	return byRank
}

// isSilent tells whether the rank was asked in vain.
func (r *rank) isSilent() bool { return r.process.Status == nil && !r.process.notAdmitted }

// step returns nil if it is not known.
func (r *rank) step() *int {
	for _, kind := range []live.Kind{live.KindElastic, live.KindSession, live.KindStore} {
		for _, s := range r.statuses {
			if s.Kind == kind && s.Step != nil {
				return s.Step
			}
		}
	}
	return nil
}

// unusual returns a status whose state is not Open, or nil. An elastic job's explains those of its group and its session.
func (r *rank) unusual() (found *live.Status) {
	for _, s := range r.statuses {
		if s.State != live.StateOpen && (found == nil || s.Kind == live.KindElastic) {
			found = s
		}
	}
	return found
}

// age goes by the rank's own clock, since those of two hosts may differ.
func (r *rank) age(w *live.Wait) time.Duration { return max(r.process.Status.Time.Sub(w.Since), 0) }

// sharedWaits yields the waits that involve other ranks.
func (r *rank) sharedWaits(yield func(*live.Wait) bool) {
	for _, s := range r.statuses {
		for i := range s.Waits {
			if s.Kind != live.KindEngine && s.Waits[i].Phase != live.PhaseRunning && !yield(&s.Waits[i]) {
				return
			}
		}
	}
}

// isOwn is false for a use that lacks this very rank. That is only other ranks' wait, of which it has heard.
func (r *rank) isOwn(w *live.Wait) bool {
	return !slices.Contains(w.Ranks, live.RankRange{From: r.number, To: r.number})
}

// isAhead tells whether it is a send or a receive that its rank has gone on from, and so need not be waiting for.
func isAhead(w *live.Wait) bool { return strings.HasSuffix(w.Name, liveset.PushedAhead) }

// callOf returns the name that a wait has on all its ranks.
func callOf(w *live.Wait) string { return strings.TrimSuffix(w.Name, liveset.PushedAhead) }

// ownWait returns its oldest wait for other ranks, or nil. One that is pushed ahead comes after all others.
func (r *rank) ownWait() (oldest *live.Wait) {
	for w := range r.sharedWaits {
		switch {
		case !r.isOwn(w):
		case oldest == nil, isAhead(oldest) && !isAhead(w), isAhead(oldest) == isAhead(w) && w.Since.Before(oldest.Since):
			oldest = w
		}
	}
	return oldest
}

// longUpdate returns the wait for its server's updater, if that has lasted, or nil.
func (r *rank) longUpdate() *live.Wait {
	for _, s := range r.statuses {
		if s.Kind == live.KindStore && len(s.Waits) > 0 && s.Waits[0].Phase == live.PhaseRunning && r.age(&s.Waits[0]) >= hangTime {
			return &s.Waits[0]
		}
	}
	return nil
}

// op returns the op that is likeliest to hold its engines up, or nil.
func (r *rank) op() (first *live.Wait) {
	for _, s := range r.statuses {
		if s.Kind == live.KindEngine && len(s.Waits) > 0 && (first == nil || (first.Phase != live.PhaseRunning && s.Waits[0].Phase == live.PhaseRunning)) {
			first = &s.Waits[0]
		}
	}
	return first
}
