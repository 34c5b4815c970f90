package engine

import (
	"context"
	"runtime"

	"github.com/varflow/varflow/internal/ctxkey"
)

// cachedOps is a backlog whose records fit in a core's second-level cache. Ops that wait behind a longer one are fetched
// from memory twice, at several times the cost.
const cachedOps = 1024

// hasRoom counts the ended ops afresh, and tells whether one more op fits. It needs the push lock.
func (e *Engine) hasRoom() bool {
	pushed, ended := e.graph.Pushed(), e.ended()
	e.backlog = pushed - ended
	e.roomUntil = min(ended+e.maxPending, pushed+max(e.backlog, cachedOps/2))
	return pushed < e.roomUntil || e.phase != open
}

// hasRoomAfterYield offers the pusher's processor to the workers if they are far behind, in case one is waiting for it.
// If that does not help, the next offer comes only when the backlog has doubled.
func (e *Engine) hasRoomAfterYield() bool {
	if room := e.hasRoom(); !room || e.backlog < cachedOps {
		return room
	}
	e.graph.Unlock()
	runtime.Gosched()
	e.graph.Lock()
	return e.hasRoom()
}

// awaitRoom returns once one more op fits, ctx has ended or Close has been called. It is called with the push lock and
// returns with it, but does not hold it while it blocks.
//
// Blocked pushers pass a turnstile in the order of their arrival, so the end of an op wakes one of them, not all.
func (e *Engine) awaitRoom(ctx context.Context) {
	if e.hasRoomAfterYield() {
		return
	}
	e.graph.Unlock()
	e.shuffle.flush()
	if stop, ok := ctx.Value(ctxkey.StopWaiting{}).(context.Context); ok {
		ctx = stop
	}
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
