package agree

import "go.uber.org/zap"

// warning waits to be logged. A logger may block, or call the negotiator's user, so it has a goroutine that nothing waits for.
type warning struct {
	message string
	fields  []zap.Field
}

// logWarnings runs until there are none. The first stays in the list while it is logged, so that no second goroutine starts.
func (n *Negotiator[T]) logWarnings() {
	n.mu.Lock()
	for len(n.warnings) > 0 {
		w := n.warnings[0]
		n.mu.Unlock()
		n.cfg.Logger.Warn(w.message, w.fields...)
		n.mu.Lock()
		n.warnings = n.warnings[1:]
	}
	n.mu.Unlock()
}

// noteWarningLocked leaves out missing if it is empty.
func (n *Negotiator[T]) noteWarningLocked(message, missing string, names []string) {
	fields := []zap.Field{zap.Int("rank", n.Rank())}
	if missing != "" {
		fields = append(fields, zap.String("missing", missing))
	}
	fields = append(fields, zap.Strings("names", shownNames(names)), zap.Int("count", len(names)), zap.Duration("for", n.cfg.Warning))
	n.recordWarningLocked(message, missing, names)
	n.warnings = append(n.warnings, warning{message, fields})
	if len(n.warnings) == 1 {
		go n.logWarnings()
	}
}

func (n *Negotiator[T]) noteStandstillLocked(names []string, silent int) {
	var missing spans
	if silent != nobody {
		missing = spans{only(silent)}
	}
	n.noteWarningLocked("stall: a transfer stands still", missing.String(), names)
}

// noteStallsLocked makes one warning of the uses that lack the same ranks.
func (n *Negotiator[T]) noteStallsLocked(t *team[T]) {
	message := "stall: a collective lacks ranks"
	if t.pair != nil {
		message = "stall: a send or a receive lacks its other side"
	}
	names := map[string][]string{}
	for _, stall := range t.stalls {
		missing := stall.missing.String()
		names[missing] = append(names[missing], stall.name)
	}
	for missing, names := range names {
		n.noteWarningLocked(message, missing, names)
	}
}
