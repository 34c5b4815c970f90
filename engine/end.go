package engine

import (
	"github.com/varflow/varflow/internal/base/invariant"
	"github.com/varflow/varflow/internal/sched/dep"
)

// end tells a task's listeners its outcome and then releases its variables.
func (x *runner) end(t *task, o outcome) (next *task) {
	if t.has(taskLogged) {
		x.logEnd(t, o)
	}
	if t.hasListeners(o) {
		if t.has(taskObserved) {
			t.extra().event.finish(o)
		}
		x.worker.noteDelay()
		x.callListeners(t, o, 0)
	}
	return x.release(t, o)
}

// release is the last step of a task: it leaves the outcome in the variables, and lets all that waits for it go on.
func (x *runner) release(t *task, o outcome) (next *task) {
	h := handoff{runner: x}
	h.release(t, o)
	h.finish()
	return h.next
}

// handoff is what the end of one task has set in motion.
//
// A worker keeps the first successor that is ready for itself, and puts the others in its own queue, so that they run
// where the task's results are in cache.
type handoff struct {
	runner  *runner
	next    *task
	cleanup *task // a Clear or a Free that is yet to be ended on the spot
	staged  bool  // the worker's queue has tasks that are yet to be published
	woke    bool  // a goroutine that was asleep in a wait
}

// needsFinish tells whether a worker must call finish even if no pusher waits for room.
func (h *handoff) needsFinish() bool { return h.cleanup != nil || h.staged || h.woke }

func (h *handoff) finish() {
	h.endCleanups()
	x := h.runner
	e, w := x.engine, x.worker
	if h.staged {
		w.slot.local.Publish()
		w.pool.notify()
		w.noteDelay()
	}
	if e.limits.room.Armed() && x.tally.alarmDue() {
		e.limits.room.Fire()
		w.noteDelay()
	}
	if w == nil {
		e.checkIdle()
	} else if h.woke {
		w.woke = true
		w.noteDelay()
	}
}

// release is mirrored in runSimpleTasks, for a task that has succeeded.
func (h *handoff) release(t *task, o outcome) {
	for _, a := range t.op.accesses() {
		switch v := a.Var(); {
		case !a.Mode().Writes():
		case a.Mode().OutlivesSkip() && (o.Outcome == Skipped || o.Outcome == Refused):
			v.Written(v.Failure())
		default:
			v.Written(o.failure)
		}
	}
	if o.failure != nil {
		t.scope().Note(o.failure)
	}
	if t.has(taskCharged) {
		t.extra().charge.Release()
	}
	// The task is counted before a wait can see it end, so Stats after that wait includes it.
	h.runner.tally.ended[o.Outcome].Add(1)

	if t.replay != nil {
		h.releaseReplayed(t)
	} else {
		h.releasePushed(t)
	}
}

func (h *handoff) releasePushed(t *task) {
	h.endNode(t)
	if t.has(taskScoped) {
		h.woke = t.scope().Leave() || h.woke
	}
	t.pushed().forget()
	h.runner.recycle(t.pushed())
}

// releaseReplayed must not touch the replay after its last successor has been counted down, since that may end it.
func (h *handoff) releaseReplayed(t *task) {
	r := t.replay
	tasks := r.tasks
	successors := r.batch.EndOp(t.index, &t.Node)
	if t.has(taskIsExit) {
		h.endNode(t)
	}
	for _, index := range successors {
		if s := &tasks[index]; s.Arrive() && !h.keepIfSimple(s) {
			h.send(s)
		}
	}
	if len(successors) == 0 && r.batch.EndSink() {
		h.woke = r.finish() || h.woke
	}
}

// endNode ends the task in the graph, wakes the waits for it, and counts down the tasks that pushers have linked to it.
func (h *handoff) endNode(t *task) {
	successors, ok := t.TryEnd()
	if !ok {
		var woke bool
		successors, woke = t.endWatched()
		h.woke = h.woke || woke
	}
	if successors > 0 {
		h.runner.engine.deps.ReleaseSuccessors(&t.Node, successors, func(n *dep.Node) { h.send(taskOf(n)) })
	}
}

// keepIfSimple is the common case of send, in a form that can be inlined. It tells whether the worker runs t next.
func (h *handoff) keepIfSimple(t *task) bool {
	if h.next != nil || !t.has(taskSimple) || !h.runner.inPoolOf(t) {
		return false
	}
	h.next = t
	return true
}

// send decides where a successor that has become ready will run.
func (h *handoff) send(t *task) {
	e, w, o := h.runner.engine, h.runner.worker, t.op
	switch {
	case o.kind >= kindDo || t.has(taskScheduled):
		h.sendSpecial(t)
		w.noteDelay()
	case !h.runner.inPoolOf(t):
		e.enqueue(t)
		w.noteDelay()
	case h.next == nil && o.effectivePriority() >= 0:
		h.next = t
	case o.has(opPriority) || w.isStandIn:
		e.enqueue(t)
		w.noteDelay()
	default:
		w.slot.local.Stage(t)
		h.staged = true
	}
}

func (h *handoff) sendSpecial(t *task) {
	e, w, o := h.runner.engine, h.runner.worker, t.op
	switch {
	case t.endsOnTheSpot():
		h.endCleanups()
		h.cleanup = t
	case w == nil || w.isStandIn || t.has(taskScheduled) || o.kind == kindDo || (t.hasRelease() && o.pool != w.pool.index):
		e.dispatch(t)
	default:
		// This worker is about to look at its pool's heap, and nothing there has a higher priority.
		w.pool.add(t)
		w.pool.notify()
	}
}

// endCleanups ends h.cleanup, and those that follow it. A cleanup has one variable, and so makes at most one other cleanup
// ready. A chain of them, however long, therefore stays in this loop, and needs no deeper stack.
func (h *handoff) endCleanups() {
	for h.cleanup != nil {
		t := h.cleanup
		h.cleanup = nil
		if t.has(taskLogged) {
			h.runner.logTurn(t)
			h.runner.logEnd(t, outcome{})
		}
		if t.op.run != nil {
			err := t.op.run(t.context())
			invariant.Check(err == nil, "an assignment cannot fail")
		}
		h.release(t, outcome{})
	}
}
