package agree

import (
	"context"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/comm/flight"
)

// Join is one join of this rank, which any number of goroutines may wait for. It is offered in every team, and ends when
// each has decided it and its batch has been finished.
type Join struct {
	// Result is the rank for Negotiator.Join to return. It is the one that joined last, unless whoever carries the batch out
	// puts another in its place.
	Result int

	teams int // that have yet to finish with it
	ended callback.Future
	entry flight.Call
}

// joins holds the joins that a call of Negotiator.Join may return.
type joins struct {
	join *Join // from Join until it has ended
	// unreturned has ended, but whoever waited for it had given up. It lasts until it is returned, or a call is begun.
	unreturned *Join
}

// HasJoined tells whether Join would return a join that has begun already.
func (n *Negotiator[T]) HasJoined() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.join != nil || n.unreturned != nil
}

// Join has this rank stand in, after its calls so far, for all further uses by the other ranks, until they have all joined.
// It returns the Result of the join. If ctx ends first, the rank stays joined, and the next Join waits for the same one.
func (n *Negotiator[T]) Join(ctx context.Context) (int, error) {
	j, err := n.beginJoin()
	if err == nil {
		err = j.ended.Wait(ctx)
	}
	if err != nil {
		return 0, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unreturned == j {
		n.unreturned = nil
	}
	return j.Result, nil
}

func (n *Negotiator[T]) beginJoin() (*Join, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.state >= closing:
		return nil, n.cfg.Closed
	case n.unreturned != nil:
		return n.unreturned, nil
	case n.join != nil:
		return n.join, nil
	case n.all.failure != nil:
		return nil, n.all.failure
	}
	j := new(Join)
	n.state, n.join = joined, j
	n.all.log.BeginLocked(&j.entry, JoinName)
	logOfferLocked(n.all.log, &j.entry, &Offer{Signature: flight.JoinShape})
	for t := range n.teams {
		n.joinTeamLocked(t)
	}
	for t := range n.teams {
		n.flushLocked(t)
	}
	return j, nil
}

func (n *Negotiator[T]) joinTeamLocked(t *team[T]) {
	if t.failure == nil {
		t.joining = true
		n.join.teams++
		t.join()
	}
}

// leaveJoinLocked is for a team that will say no more about the join, if it has one.
func (n *Negotiator[T]) leaveJoinLocked(t *team[T], err error) {
	if t.joining {
		t.joining = false
		n.advanceJoinLocked(err)
	}
}

// advanceJoinLocked notes that one team has finished with the join. If that has failed, the rank stays joined for good.
func (n *Negotiator[T]) advanceJoinLocked(err error) {
	j := n.join
	if j == nil {
		return
	}
	j.teams--
	if err == nil && j.teams > 0 {
		return
	}
	n.join = nil
	if err == nil && n.state == joined {
		n.state, n.unreturned = running, j
	}
	n.all.log.EndLocked(&j.entry, err)
	if err == nil {
		j.ended.Done(nil)
		return
	}
	n.afterRecordLocked(err, func() { j.ended.Done(err) })
}
