package engine

import (
	"slices"

	"github.com/varflow/varflow/internal/runq"
)

// This file sends a ready task to whoever runs it.
//
// Clear and Free never wait behind other work. One that runs none of the user's code is ended on the spot, by whoever
// makes it ready. Any other is the next task of the worker that makes it ready, or if that is no worker, goes to the
// cleanup pool. It cannot be left to a worker that looks idle, which may just have taken a long op.

// isPlain tells whether the task's way is a queue for ops with no priority.
func (t *task) isPlain() bool {
	return !t.has(taskScheduled) && t.op.kind <= kindAsync && !t.op.has(opPriority)
}

// endsOnTheSpot tells whether any goroutine may end the task, even a caller of done.
func (t *task) endsOnTheSpot() bool {
	o := t.op
	return (o.kind == kindClear || (o.kind == kindFree && o.run == nil)) && !o.has(opWrong) && !t.has(taskObserved|taskScheduled)
}

// queueAndUnlock sends on a plain task that was ready when it was pushed, and leaves the push lock.
func (e *Engine) queueAndUnlock(t *task, from *frame) {
	p := e.pools[t.op.pool]
	p.pushed.Stage(t)
	p.pushed.PublishBeforeFence()
	e.graph.Unlock() // which is that fence
	p.notify()
	from.notePush()
}

// dispatchPushed sends on a task that was ready when it was pushed. The pusher must have left the push lock.
func (e *Engine) dispatchPushed(t *task, endHere bool) {
	switch {
	case endHere || t.endsOnTheSpot():
		if t.has(taskScheduled) {
			e.schedule.Bypass(t.seq())
		}
		e.outside.executeUnscheduled(t)
	case t.has(taskScheduled):
		e.schedule.Ready(t, t.seq(), true)
	default:
		e.enqueue(t)
	}
}

// dispatch sends on a task that another's end has made ready. Any goroutine may call it.
func (e *Engine) dispatch(t *task) {
	if t.has(taskScheduled) {
		e.schedule.Ready(t, t.seq(), false)
	} else {
		e.enqueue(t)
	}
}

// enqueue gives a ready task to its pool, or a Do to its caller.
func (e *Engine) enqueue(t *task) {
	if t.op.kind == kindDo && t.offerTurn() {
		return
	}
	p := e.pools[t.op.pool]
	needsItsPool := !t.op.kind.isCleanup() || t.has(taskScheduled) || (t.op.kind == kindFree && p.preparesThreads())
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

// queuer is the engine's pools as a schedule sees them.
type queuer struct{ engine *Engine }

func (q queuer) Queue(t *task) { q.engine.enqueue(t) }

func (q queuer) QueueRanked(tasks []runq.Ranked[task]) {
	byPool := make(map[*pool][]runq.Ranked[task])
	for _, ranked := range tasks {
		if t := ranked.Item; t.op.kind != kindDo || !t.offerTurn() {
			p := q.engine.pools[t.op.pool]
			byPool[p] = append(byPool[p], ranked)
		}
	}
	for p, ranked := range byPool {
		p.ranked.PushAll(ranked)
		p.notify()
	}
}
