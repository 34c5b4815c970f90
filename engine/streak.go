package engine

import (
	"context"

	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/sched/ctxkey"
)

// A streak is the common case: a slot's owner runs simple tasks one after another, and they succeed. It does what choose,
// execute and release would, in one loop and under one guard, which for a short op is several times as fast.
// Whatever else happens ends the streak, and is left to those.

// isSimple tells whether a task of o with these flags can be part of a streak.
func (o *op) isSimple(flags taskFlags) bool {
	return o.kind == kindRun && !o.has(opPriority|opOnComplete|opWrong) &&
		flags&(taskScheduled|taskLabelled|taskObserved|taskCharged) == 0
}

// canBeginStreak leaves out a task that will be skipped, since a failure is usually handed on through many.
func (w *worker) canBeginStreak(t *task) bool {
	return t.has(taskSimple) && !w.isStandIn && !w.needsInit && !w.engine.hasFailedInput(t)
}

// streak is execute for a simple task, and may go on to others.
func (w *worker) streak(t *task) (next *task) {
	var obstructed bool
	panicked, err := guard.Call(
		func() (err error) {
			next, obstructed, err = w.runSimpleTasks(t)
			return err
		},
		func(err error) { w.handOn(w.crashed(err)) })
	switch {
	case panicked:
		return w.crashed(err)
	case err != nil:
		return w.end(w.current, w.engine.conclude(w.current, obstacle{}, err))
	case obstructed:
		return w.perform(w.current)
	default:
		return next
	}
}

// crashed ends the task whose body has panicked or called runtime.Goexit.
func (w *worker) crashed(err error) (next *task) {
	if !w.inBody {
		panic(err) // The engine's own state cannot be trusted.
	}
	w.inBody = false
	w.engine.logCrash(w.current.op.name, err)
	return w.end(w.current, w.engine.conclude(w.current, obstacle{}, err))
}

// runSimpleTasks returns a successor for choose. Or else it leaves a task in w.current that has not ended: one that has an
// obstacle and has not run, or one whose body has returned err.
func (w *worker) runSimpleTasks(t *task) (next *task, obstructed bool, err error) {
	e, p := w.engine, w.pool
	var pushedWith context.Context
	var ctx *framed
	var logExtra *taskExtra // of the present task
	for {
		w.current = t
		var inPlan []int32 // the task's successors there
		if t.replay == nil {
			t.PrefetchSuccessors()
		} else {
			inPlan = t.replay.order.Successors(t.index)
		}
		if len(inPlan) > 1 {
			t.replay.prefetch(inPlan)
		}
		if !ctxkey.Same(t.context(), pushedWith) || t.logExtra() != logExtra {
			pushedWith, ctx, logExtra = t.context(), w.contexts.get(t, w), t.logExtra()
		}
		if logExtra != nil {
			w.logOwnTurn(t, logExtra.logs)
		}
		if e.aborted.Load() || e.hasFailedInput(t) || pushedWith.Err() != nil {
			return nil, true, nil
		}
		w.inBody = true
		err := t.op.run(ctx)
		w.inBody = false
		if err != nil {
			return nil, false, err
		}

		if logExtra != nil {
			w.logOwnSuccess(logExtra.logs)
		}
		for _, a := range t.op.accesses() {
			if a.Mode().Writes() {
				a.Var().Written(nil)
			}
		}
		w.tally.countInStreak()
		h := handoff{runner: &w.runner}
		switch {
		case t.replay == nil:
			h.releasePushed(t)
		case len(inPlan) != 1 || t.has(taskIsExit):
			h.releaseReplayed(t)
		default: // releaseReplayed comes down to this for a link of a chain, and the call would be a sixth of its time.
			t.replay.batch.EndOp(t.index, &t.Node)
			if s := &t.replay.tasks[inPlan[0]]; s.Arrive() && !h.keepIfSimple(s) {
				h.send(s)
			}
		}
		if h.needsFinish() || e.limits.room.Armed() {
			h.finish()
		}

		if p.byPriority.Top() > 0 || (w.picks+1)%fairPeriod == 0 {
			return h.next, false, nil
		}
		t = h.next
		if t == nil {
			t = w.slot.local.Pop()
		}
		if t == nil || !t.has(taskSimple) {
			return t, false, nil
		}
		w.picks++
	}
}
