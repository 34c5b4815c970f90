package agree

import (
	"cmp"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a negotiator keeps only for its status. It is under the negotiator's lock.
type statusState struct {
	// These count the uses of the team of all ranks.
	decidedUses, failedUses uint64
	cameLast                []uint64 // by rank

	// calls counts this rank's, and latestDecided is the highest order among those that have been decided.
	calls, latestDecided uint64

	transfers liveset.Sightings[transferSighting]
	activity  activity
}

// activity knows when a status last found that the negotiator had done something. A send or a receive may be pushed far
// ahead of its partner, so its wait grows old only while nothing else happens.
type activity struct {
	hasLooked bool
	count     uint64
	seen      time.Time
}

// note takes a count that changes with each piece of work.
func (a *activity) note(count uint64, now time.Time) {
	if a.hasLooked && count != a.count {
		a.seen = now
	}
	a.hasLooked, a.count = true, count
}

// transferSighting has a transfer's time start again whenever its team moves data, so only a standstill grows old.
type transferSighting struct {
	peer  int // or nobody, among all ranks
	moves int
}

// count takes a decision, and its verdict.
func (s *statusState) count(name string, last int, verdict error) {
	switch {
	case name == JoinName:
	case verdict != nil:
		s.decidedUses++
		s.failedUses++
	default:
		s.decidedUses++
		s.cameLast[last]++
	}
}

func (n *Negotiator[T]) noteDecisionLocked(d *Decision[T]) {
	if d.Call != nil {
		n.status.latestDecided = max(n.status.latestDecided, d.Call.order)
	}
}

// FillStatus sets the state, the counts and the stragglers of s, and adds to its waits.
func (n *Negotiator[T]) FillStatus(s *live.Status) {
	rankMap := liveset.RankMapOf(n.control)
	n.mu.Lock()
	state, failures := n.state, []error{n.failure}
	for t := range n.teams {
		failures = append(failures, t.failure)
	}
	moving := uint64(n.usesInBatches())
	s.Pending, s.Ended, s.Failed = uint64(n.all.undecided)+moving, n.status.decidedUses-moving, n.status.failedUses
	cameLast := slices.Clone(n.status.cameLast)
	waits := n.waitsLocked(rankMap)
	n.mu.Unlock()

	liveset.AddWaits(s, waits...)
	s.CameLast, s.Stragglers = cameLast[n.Rank()], stragglers(cameLast, rankMap)
	// The others may go on without a rank that has left in good order: a session's pairs do, and an Async store.
	failure := cmp.Or(slices.DeleteFunc(failures, n.isOrderly)...)
	switch {
	case state == closed:
		s.State = live.StateClosed
	case state == closing:
		s.State = live.StateClosing
	case failure != nil:
		s.State, s.Error = live.StateFailed, liveset.Text(failure.Error()) // It may be a user's error, so this is outside the lock.
	case state == joined:
		s.State = live.StateJoined
	default:
		s.State = live.StateOpen
	}
}

func (q *batchQueue[T]) usesInBatches() (uses int) {
	for _, b := range slices.Concat(q.underWay, q.waiting.items[q.waiting.taken:]) {
		uses += len(b.Uses)
	}
	return uses
}

// waitsLocked has one wait for each name that is moving, and for the oldest undecided use of each name. It leaves a join out,
// which lasts for as long as another rank has data.
func (n *Negotiator[T]) waitsLocked(rankMap liveset.RankMap) []live.Wait {
	now := time.Now()
	work := n.status.decidedUses
	for t := range n.teams {
		work += uint64(t.meter.Moves())
	}
	n.status.activity.note(work, now)

	var keys []transferSighting
	var transfers, uses []live.Wait
	for t := range n.teams {
		key, peer := transferSighting{nobody, t.meter.Moves()}, []live.RankRange(nil)
		if t.pair != nil {
			key.peer, peer = t.pair.peer, []live.RankRange{rankMap.Range(t.pair.peer, t.pair.peer+1)}
		}
		for _, name := range t.transferNames() {
			keys = append(keys, key)
			transfers = append(transfers, live.Wait{Name: plainName(name), Phase: live.PhaseTransferring, Since: now, Ranks: peer})
		}
		for _, name := range t.names.open() {
			if len(name.uses) == 0 || name.text == JoinName {
				continue
			}
			u := &name.uses[0]
			w := live.Wait{Name: plainName(name.text), Phase: live.PhaseWaiting, Since: u.notice(now)}
			if t.pair != nil && n.status.activity.seen.After(w.Since) {
				w.Since = n.status.activity.seen
			}
			if t.pair != nil && u.call != nil && u.call.order < n.status.latestDecided {
				w.Name += liveset.PushedAhead
			}
			switch missing := t.missing(u); {
			case missing != nil:
				for _, subtree := range missing {
					w.Ranks = append(w.Ranks, rankMap.Range(subtree.first, subtree.end))
				}
			case t.isRoot():
				w.Phase = live.PhaseTransferring // It is decided when the batch before it has moved.
			default:
				w.Ranks = peer // Among all ranks, only those above this one know who is missing.
			}
			uses = append(uses, w)
		}
	}
	n.status.transfers.Date(keys, transfers)
	return append(transfers, uses...)
}

// notice returns the earliest time by which the use is known to have been open.
func (u *use[T]) notice(now time.Time) time.Time {
	since := now.Add(-u.age).UnixNano()
	if u.noticed == 0 || since < u.noticed {
		u.noticed = since
	}
	return time.Unix(0, u.noticed)
}

func stragglers(cameLast []uint64, rankMap liveset.RankMap) (worst []live.Straggler) {
	for rank, times := range cameLast {
		if times > 0 {
			worst = append(worst, live.Straggler{Rank: rankMap.World(rank), CameLast: times})
		}
	}
	slices.SortStableFunc(worst, func(a, b live.Straggler) int { return cmp.Compare(b.CameLast, a.CameLast) })
	return slices.Clone(worst[:min(len(worst), liveset.MaxListed)])
}
