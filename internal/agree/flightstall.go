package agree

import (
	"fmt"

	"github.com/varflow/varflow/internal/sched/oplog"
)

// This file has all ranks write flight records of a stall, also those that wait for nothing.

func (n *Negotiator[T]) recordWarningLocked(message, missing string, names []string) {
	if !n.flight.recorder.Writes() {
		return
	}
	reason := fmt.Sprintf("%s: %q", message, shownNames(names)[0])
	if missing != "" {
		reason += " waits for " + missing
	}
	n.spreadStallLocked(stallNews{reason}, 0)
}

func (n *Negotiator[T]) listenToEngine() {
	if n.cfg.Engine == nil || !n.flight.recorder.Writes() {
		return
	}
	n.flight.stopListening = oplog.SourceOf(n.cfg.Engine).OnStall(func(reason string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.spreadStallLocked(stallNews{fmt.Sprintf("%s, on rank %d", reason, n.Rank())}, 0)
	})
}

// spreadStallLocked has this rank write a record, and passes the news on to the neighbours that have not brought it.
func (n *Negotiator[T]) spreadStallLocked(news stallNews, from set) {
	if !n.flight.relay.Admit(n.cfg.Warning) {
		return
	}
	n.flight.recorder.WriteWarning(news.reason)
	if n.cfg.Stalled != nil {
		n.cfg.Stalled(news.reason)
	}
	if t := n.all; t.failure == nil {
		neighbours := t.allSources() // A child has the same index among both, and the parent has that of this rank.
		if t.isRoot() {
			neighbours &^= setOf(parent)
		}
		t.post([]envelope{{message: message{signal: news}, to: neighbours &^ from}})
	}
}
