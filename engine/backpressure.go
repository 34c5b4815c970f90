package engine

import "context"

// hasRoom counts the ended ops afresh, and tells whether one more op fits. It needs the push lock.
func (e *Engine) hasRoom() bool {
	e.roomUntil = e.ended() + e.maxPending
	return e.graph.Pushed() < e.roomUntil || e.phase != open
}

// awaitRoom returns once one more op fits, ctx has ended or Close has been called. It is called with the push lock and
// returns with it, but does not hold it while it blocks.
//
// Blocked pushers pass a turnstile in the order of their arrival, so the end of an op wakes one of them, not all.
func (e *Engine) awaitRoom(ctx context.Context) {
	if e.hasRoom() {
		return
	}
	e.graph.Unlock()
	e.shuffle.flush()
	select {
	case e.turnstile <- struct{}{}:
		defer func() { <-e.turnstile }()
	case <-ctx.Done():
		e.graph.Lock()
		return
	}

	w := e.newWaiter()
	defer e.putWaiter(w)
	for {
		e.room.add(w)
		e.graph.Lock()
		if e.hasRoom() || ctx.Err() != nil {
			e.room.remove(w)
			return
		}
		e.graph.Unlock()
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-e.closing:
		}
		e.room.remove(w)
	}
}
