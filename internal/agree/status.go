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
	timesLast               []uint64 // by rank

	transfers liveset.Sightings[transferSighting]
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
		s.timesLast[last]++
	}
}

// FillStatus sets the state, the counts and the stragglers of s, and adds to its waits.
func (n *Negotiator[T]) FillStatus(s *live.Status) {
	place := liveset.PlaceOf(n.control)
	n.mu.Lock()
	state, failure := n.state, n.failure
	moving := uint64(n.usesInBatches())
	s.Pending, s.Ended, s.Failed = uint64(n.all.undecided)+moving, n.status.decidedUses-moving, n.status.failedUses
	timesLast := slices.Clone(n.status.timesLast)
	waits := n.waitsLocked(place)
	n.mu.Unlock()

	liveset.AddWaits(s, waits...)
	s.TimesLast, s.Stragglers = timesLast[n.Rank()], stragglers(timesLast, place)
	switch {
	case state == closed:
		s.State = live.Closed
	case state == closing:
		s.State = live.Closing
	case failure != nil:
		s.State, s.Err = live.Failed, liveset.Text(failure.Error()) // It may be a user's error, so this is outside the lock.
	case state == joined:
		s.State = live.Joined
	default:
		s.State = live.Open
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
func (n *Negotiator[T]) waitsLocked(place liveset.Place) []live.Wait {
	now := time.Now()
	var keys []transferSighting
	var transfers, uses []live.Wait
	for t := range n.teams {
		key, peer := transferSighting{nobody, t.meter.Moves()}, []live.Range(nil)
		if t.pair != nil {
			key.peer, peer = t.pair.peer, []live.Range{place.Range(t.pair.peer, t.pair.peer+1)}
		}
		for _, name := range t.transferNames() {
			keys = append(keys, key)
			transfers = append(transfers, live.Wait{Name: ShownName(name), Phase: live.Transferring, Since: now, Ranks: peer})
		}
		for _, name := range t.names.open() {
			if len(name.uses) == 0 || name.text == JoinName {
				continue
			}
			u := &name.uses[0]
			w := live.Wait{Name: ShownName(name.text), Phase: live.Waiting, Since: u.notice(now)}
			switch missing := t.missing(u); {
			case missing != nil:
				for _, subtree := range missing {
					w.Ranks = append(w.Ranks, place.Range(subtree.first, subtree.end))
				}
			case t.isRoot():
				w.Phase = live.Transferring // It is decided when the batch before it has moved.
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

func stragglers(timesLast []uint64, place liveset.Place) (worst []live.Straggler) {
	for rank, times := range timesLast {
		if times > 0 {
			worst = append(worst, live.Straggler{Rank: place.World(rank), TimesLast: times})
		}
	}
	slices.SortStableFunc(worst, func(a, b live.Straggler) int { return cmp.Compare(b.TimesLast, a.TimesLast) })
	return slices.Clone(worst[:min(len(worst), liveset.MaxListed)])
}
