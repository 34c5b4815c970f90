package jobstatus

import (
	"slices"
	"time"

	"github.com/varflow/varflow/status/live"
)

// hangTime is how long a wait must have lasted to count. The ranks of a sound job wait for each other all the time, and they
// are not all asked at one instant.
const hangTime = time.Second

// aheadHangTime is hangTime for a send or a receive that is pushed ahead. Its time starts again with each other call of its
// session, so this must be longer than a step.
const aheadHangTime = time.Minute

func (j *Job) findAbsent(ranks []*rank) {
	present := map[int]bool{}
	for _, r := range ranks {
		present[r.number] = present[r.number] || r.isCurrent
	}
	for number := range j.Size {
		if !present[number] {
			j.Absent = append(j.Absent, number)
		}
	}
}

// findAwaited looks for the end of the chains of waits: the ranks that some wait needs, and that wait for no other rank.
//
// Few waits know whom they need. In a session only the ranks above a missing one do, and no plain collective call does. So the
// ranks that are named come first, and then all are considered.
func (j *Job) findAwaited(all []*rank) {
	ranks := slices.DeleteFunc(slices.Clone(all), func(r *rank) bool { return !r.isCurrent })
	lasting, blocking := lastingCalls(ranks)
	j.Hung = len(lasting) > 0

	suspects := j.suspects(ranks, lasting)
	for _, tier := range []struct {
		suspects [][]bool
		isStuck  func(*rank) bool
	}{
		{suspects, (*rank).isAtWorkAtTheEnd},
		{suspects, (*rank).hasLongOp},
		{suspects, (*rank).isAtTheEnd},
		{j.suspects(ranks, blocking), (*rank).waitsOnlyAhead},
	} {
		for _, isSuspect := range tier.suspects {
			if j.Awaited = j.choose(ranks, isSuspect, tier.isStuck); len(j.Awaited) > 0 {
				return
			}
		}
	}

	// A Join lasts for as long as another rank has data, so it is no wait. But it cannot end without a rank that does not answer.
	if slices.ContainsFunc(ranks, (*rank).hasJoined) {
		for _, r := range ranks {
			if r.isSilent() {
				j.Hung, j.Awaited = true, append(j.Awaited, r.number)
			}
		}
		slices.Sort(j.Awaited)
	}
}

// lastingCalls returns the names of the calls that have lasted, and of those among them that are not pushed ahead.
func lastingCalls(ranks []*rank) (lasting, blocking map[string]bool) {
	lasting, blocking = map[string]bool{}, map[string]bool{}
	ahead := map[string]bool{}
	for _, r := range ranks {
		for w := range r.sharedWaits {
			ahead[callOf(w)] = ahead[callOf(w)] || isAhead(w)
		}
	}
	for _, r := range ranks {
		for w := range r.sharedWaits {
			switch call := callOf(w); {
			case isAhead(w) || (ahead[call] && !r.isOwn(w)): // The other side has heard of the call, but not that it is ahead.
				if r.age(w) >= aheadHangTime {
					lasting[call] = true
				}
			case r.age(w) >= hangTime:
				lasting[call], blocking[call] = true, true
			}
		}
	}
	return lasting, blocking
}

// suspects returns the ranks that some calls name, and then all ranks if one of the calls names none.
func (j *Job) suspects(ranks []*rank, calls map[string]bool) [][]bool {
	// One rank may have noticed a wait later than another, so the names decide, and not the ages.
	isNamed, explained := make([]bool, j.Size), map[string]bool{}
	for _, r := range ranks {
		for w := range r.sharedWaits {
			if calls[callOf(w)] && len(w.Ranks) > 0 {
				explained[callOf(w)] = true
				mark(isNamed, w.Ranks)
			}
		}
	}
	if len(explained) < len(calls) {
		return [][]bool{isNamed, slices.Repeat([]bool{true}, j.Size)}
	}
	return [][]bool{isNamed}
}

func mark(ranks []bool, ranges []live.RankRange) {
	for _, r := range ranges {
		for number := max(r.From, 0); number <= min(r.To, len(ranks)-1); number++ {
			ranks[number] = true
		}
	}
}

// choose returns the suspects that are stuck or absent.
func (j *Job) choose(ranks []*rank, isSuspect []bool, isStuck func(*rank) bool) (chosen []int) {
	for _, r := range ranks {
		if isSuspect[r.number] && isStuck(r) {
			chosen = append(chosen, r.number)
		}
	}
	for _, number := range j.Absent {
		if isSuspect[number] {
			chosen = append(chosen, number)
		}
	}
	slices.Sort(chosen)
	return slices.Compact(chosen)
}

// isAtTheEnd tells whether a chain of waits can end at the rank. One that has joined makes no calls, and needs to make none.
func (r *rank) isAtTheEnd() bool {
	return r.isSilent() || (r.process.Status != nil && r.ownWait() == nil && !r.hasJoined())
}

func (r *rank) hasJoined() bool {
	return slices.ContainsFunc(r.statuses, func(s *live.Status) bool { return s.State == live.StateJoined })
}

// isAtWorkAtTheEnd leaves out a rank that only waits in a store's Close, as an idle server and a worker that has finished do.
// An updater that hangs holds the others up, whatever else its rank waits for.
func (r *rank) isAtWorkAtTheEnd() bool {
	isClosing := slices.ContainsFunc(r.statuses, func(s *live.Status) bool { return s.Kind == live.KindStore && s.State == live.StateClosing })
	return r.longUpdate() != nil || (r.isAtTheEnd() && (!isClosing || r.op() != nil))
}

// waitsOnlyAhead tells whether a rank has no wait but for what it has pushed ahead, and so may well be in its own code.
func (r *rank) waitsOnlyAhead() bool { return r.ownWait() != nil && isAhead(r.ownWait()) }

// hasLongOp is for a job in which every rank waits for some other. One of them may owe a call all the same, as when it has
// pushed a receive ahead, or is also a server.
func (r *rank) hasLongOp() bool {
	op := r.op()
	return op != nil && op.Phase == live.PhaseRunning && r.age(op) >= hangTime
}

// findStragglers takes the session or store in which one rank has been last most often. All its ranks count alike.
func (j *Job) findStragglers(ranks []*rank) {
	for _, r := range ranks {
		for _, s := range r.statuses {
			if !r.isCurrent || j.Size < 2 || len(s.Stragglers) == 0 {
				continue
			}
			if len(j.Stragglers) == 0 || s.Stragglers[0].CameLast > j.Stragglers[0].CameLast {
				j.Stragglers = s.Stragglers
				j.Uses = max(s.Ended-s.Failed, cameLastOfAll(s.Stragglers))
			}
		}
	}
}

// cameLastOfAll may exceed the uses that have ended, by those whose data is moving.
func cameLastOfAll(stragglers []live.Straggler) (sum uint64) {
	for _, s := range stragglers {
		sum += s.CameLast
	}
	return sum
}
