package rounds

// Count takes a worker's clock for a key, from a push that has failed before it could be sent.
func (m *Machine[R, W]) Count(k *Key[R, W], worker, clock int) {
	if k.clocks != nil {
		k.clocks[worker] = max(k.clocks[worker], clock)
		m.letCatchUp(k)
	}
}

// countPushes counts the requests of a task that has been applied, or never will be.
func (m *Machine[R, W]) countPushes(t *Task[R, W]) {
	for _, r := range t.Requests {
		switch {
		case r.Restarts:
			clear(t.key.clocks)
		case r.Writes:
			m.Count(t.key, r.Worker, r.Clock)
		}
	}
}

// tryHoldBack sets a task that is about to read aside, if it is too far ahead of some worker. It tells whether it did.
func (m *Machine[R, W]) tryHoldBack(t *Task[R, W]) bool {
	if !m.isAhead(t) {
		return false
	}
	t.key.heldBack = append(t.key.heldBack, t)
	m.tasksHeldBack++
	return true
}

func (m *Machine[R, W]) isAhead(t *Task[R, W]) bool {
	for worker := range t.key.clocks {
		if m.holdsBack(worker, t) {
			return true
		}
	}
	return false
}

func (m *Machine[R, W]) holdsBack(worker int, t *Task[R, W]) bool {
	r := t.Requests[0] // Staleness is bounded only where pushes come alone.
	return worker != r.Worker && m.gone[worker] == nil && t.key.clocks[worker] < r.Clock-m.cfg.MaxStaleness
}

// letCatchUp lets the tasks of a key go on that need be held back no longer.
func (m *Machine[R, W]) letCatchUp(k *Key[R, W]) {
	held := k.heldBack
	k.heldBack = nil
	m.tasksHeldBack -= len(held)
	for _, t := range held {
		if m.tryHoldBack(t) {
			continue
		}
		if t.writes() {
			m.awaitKey(t, Answer)
		} else {
			m.awaitRoom(t)
		}
	}
}
