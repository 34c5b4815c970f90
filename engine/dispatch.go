package engine

import "slices"

// This file sends a ready task to whoever runs it.
//
// Under the parallel schedule, Clear and Free never wait behind other work. One that runs none of the user's code is ended
// on the spot, by whoever makes it ready. Any other has the highest priority. It stays with a worker that makes it ready and
// may run it (see sendSpecial), and otherwise goes to the cleanup pool, unless it needs a thread that Init has prepared. It
// cannot be left to a worker that looks idle, which may just have taken a long op.

// goesToRing tells whether the task can go straight to one of its pool's rings, the queues for ops with no priority.
func (t *task) goesToRing() bool {
	return !t.has(taskScheduled) && t.op.kind <= kindAsync && !t.op.has(opPriority)
}

// endsOnTheSpot tells whether any goroutine may end the task, even a caller of done.
func (t *task) endsOnTheSpot() bool {
	return t.op.kind.isCleanup() && !t.hasRelease() && !t.op.has(opWrong) && !t.has(taskObserved|taskScheduled)
}

// hasRelease tells whether the task is a Free with a function of the user's.
func (t *task) hasRelease() bool { return t.op.kind == kindFree && t.op.run != nil }

// queueAndUnlock puts a task that was ready when it was pushed in a ring, and leaves the push lock.
func (e *Engine) queueAndUnlock(t *task, from *frame) {
	p := e.pools[t.op.pool]
	p.pushed.Stage(t)
	p.pushed.PublishBeforeFence()
	e.deps.Unlock() // which is that fence
	p.notify()
	from.notePush()
}

// dispatchPushed sends on a task that was ready when it was pushed. The pusher must have left the push lock.
func (e *Engine) dispatchPushed(t *task, endHere bool) {
	if endHere || t.endsOnTheSpot() {
		e.schedule.Bypass(t.seq())
		e.outside.executeObserved(t)
	} else {
		e.schedule.Ready(t, t.seq(), true)
	}
}

// dispatch sends on a task that another's end has made ready. Any goroutine may call it.
func (e *Engine) dispatch(t *task) { e.schedule.Ready(t, t.seq(), false) }

// enqueue gives a ready task to its pool, or a Do to its caller.
func (e *Engine) enqueue(t *task) {
	if t.op.kind == kindDo && t.offerTurn() {
		return
	}
	p := e.pools[t.op.pool]
	needsItsPool := !t.op.kind.isCleanup() || t.has(taskScheduled) || (t.hasRelease() && p.preparesThreads())
	if !needsItsPool {
		p = e.cleanupPool
	}
	p.add(t)
	p.notify()
}

// newCleanupPool returns a pool with no workers. It has stopped, so whatever is queued there gets a sweeper. There are
// no more of those than the default pool has workers, since a release function that blocks in C holds a thread.
func newCleanupPool(e *Engine) *pool {
	p := newPool(e, 0, "", Pool{})
	p.maxSweepers = int32(len(e.pools[0].slots))
	p.stop()
	return p
}

// allPools returns the users' pools and the cleanup pool, which in reports is part of the default one.
func (e *Engine) allPools() []*pool { return append(slices.Clip(e.pools), e.cleanupPool) }
