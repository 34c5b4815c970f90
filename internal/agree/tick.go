package agree

import (
	"fmt"
	"time"
)

// The timer runs only while some team waits for something, so an idle negotiator does nothing at all.

func (n *Negotiator[T]) keepTickingLocked(t *team[T]) {
	if n.ticking || n.state == closed || n.cfg.Period() == 0 {
		return
	}
	if t.openUses > 0 || t.transferring() || t.watch.alert() {
		n.ticking, n.lastTick = true, time.Now()
		n.timer = time.AfterFunc(n.cfg.Period(), n.tick)
	}
}

func (n *Negotiator[T]) tick() {
	n.mu.Lock()
	// A tick that is very late shows that this process was stopped. The other ranks are not to blame for that time.
	elapsed := min(time.Since(n.lastTick), 2*n.cfg.Period())
	n.ticking = false
	var stalled error
	for t := range n.teams {
		if err := n.tickTeamLocked(t, elapsed); err != nil {
			stalled = err
		}
	}
	n.mu.Unlock()
	if stalled != nil {
		n.abort(fmt.Errorf("%w: %w", ErrStalled, stalled))
	}
}

// tickTeamLocked returns an error if the ranks cannot go on.
func (n *Negotiator[T]) tickTeamLocked(t *team[T], elapsed time.Duration) error {
	defer n.flushLocked(t)
	busy := t.transferring()
	pulses, found := t.watch.tick(nil, elapsed, busy, t.meter.Moves())
	t.post(pulses)
	if found.warn {
		n.noteStandstillLocked(t.transferNames(), found.silent)
	}
	if found.fail {
		text := fmt.Sprintf("the transfer of %q stood still for %v, and %s", shownNames(t.transferNames()), n.cfg.Timeout, whoIsSilent(found.silent))
		return &silenceError{text, found.silent}
	}
	return t.tick(elapsed, busy || found.moved)
}

func whoIsSilent(rank int) string {
	if rank == nobody {
		return "all ranks answer"
	}
	return fmt.Sprintf("rank %d does not answer", rank)
}
