package agree

import (
	"fmt"
	"time"

	"go.uber.org/zap"
)

// The timer runs only while some team waits for something, so an idle negotiator does nothing at all.

func (n *Negotiator[T]) keepTickingLocked(t *team[T]) {
	if n.ticking || n.state == closed || n.cfg.period() == 0 {
		return
	}
	if t.openUses > 0 || t.transferring() || t.watch.alert() {
		n.ticking, n.lastTick = true, time.Now()
		n.timer = time.AfterFunc(n.cfg.period(), n.tick)
	}
}

func (n *Negotiator[T]) tick() {
	n.mu.Lock()
	// A tick that is very late shows that this process was stopped. The other ranks are not to blame for that time.
	elapsed := min(time.Since(n.lastTick), 2*n.cfg.period())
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
	busy, moves := t.transferring(), t.meter.Moves()
	moved := moves != t.watch.moves
	pulses, found := t.watch.tick(nil, elapsed, busy, moves)
	t.post(pulses)
	if found.warn {
		n.logStandstill(t.transferNames(), found.silent)
	}
	if found.fail {
		return fmt.Errorf("the transfer of %q stood still for %v, and %s",
			shownNames(t.transferNames()), n.cfg.Timeout, whoIsSilent(found.silent))
	}
	return t.machine.tick(elapsed, busy || moved)
}

func whoIsSilent(rank int) string {
	if rank == nobody {
		return "all ranks answer"
	}
	return fmt.Sprintf("rank %d does not answer", rank)
}

func (n *Negotiator[T]) logStandstill(names []string, silent int) {
	fields := []zap.Field{
		zap.Int("rank", n.Rank()), zap.Strings("names", shownNames(names)), zap.Int("count", len(names)), zap.Duration("for", n.cfg.Warning),
	}
	if silent != nobody {
		fields = append(fields, zap.Stringer("missing", spans{only(silent)}))
	}
	n.cfg.Logger.Warn("stall: a transfer stands still", fields...)
}

func (n *Negotiator[T]) logStalls(stalls []stallNotice) {
	names := map[string][]string{}
	for _, stall := range stalls {
		missing := stall.missing.String()
		names[missing] = append(names[missing], stall.name)
	}
	for missing, names := range names {
		n.cfg.Logger.Warn("stall: a collective lacks ranks", zap.Int("rank", n.Rank()), zap.String("missing", missing),
			zap.Strings("names", shownNames(names)), zap.Int("count", len(names)), zap.Duration("for", n.cfg.Warning))
	}
}
