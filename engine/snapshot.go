package engine

import (
	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/sched/dep"
)

// snapshot copies the pending ops. It costs the pushers a walk over all tasks, and the workers next to nothing.
func (e *Engine) snapshot() *snapshot.Snapshot {
	c := copier{queued: e.queuedTasks()}
	for _, p := range e.pools {
		c.poolNames = append(c.poolNames, describePool(p.name))
	}
	e.deps.Lock()
	c.ops = make([]snapshot.Op, 0, e.deps.Pushed()-e.tallies.ended()) // Growing it would hold the pushers up for longer.
	for t := range e.pendingTasksLocked {
		c.copyLocked(t)
	}
	e.deps.Unlock()
	return snapshot.New(c.ops)
}

// pendingTasksLocked yields the tasks that have not ended, pushed or replayed.
func (e *Engine) pendingTasksLocked(yield func(*task) bool) {
	for n := range e.deps.PendingNodes() {
		if !yield(taskOf(n)) {
			return
		}
	}
	for b := range e.deps.PendingBatches() {
		for i, n := range b.Nodes() {
			if b.IsPending(int32(i)) && !yield(taskOf(n)) {
				return
			}
		}
	}
}

// queuedTasks returns those that are ready and have no worker.
func (e *Engine) queuedTasks() map[*task]bool {
	queued := map[*task]bool{}
	add := func(tasks []*task) {
		for _, t := range tasks {
			queued[t] = true
		}
	}
	add(e.schedule.Held())
	for _, p := range e.allPools() {
		add(p.byPriority.Snapshot())
		for q := range p.rings {
			add(q.Snapshot())
		}
	}
	return queued
}

// copier turns tasks into plain values.
type copier struct {
	queued    map[*task]bool
	poolNames []string
	ops       []snapshot.Op
	nodes     []*dep.Node // scratch
}

func (c *copier) copyLocked(t *task) {
	o := t.op
	copied := snapshot.Op{
		Seq: t.seq(), Name: o.name, Site: o.site(), Kind: snapshotKinds[o.kind], Pool: c.poolNames[o.pool],
		Scope: t.scope(), Queued: c.queued[t],
	}
	if t.replay == nil || t.has(taskIsExit) {
		s := t.sync()
		s.mu.Lock()
		defer s.mu.Unlock()
		if !t.Watch() {
			return
		}
		c.nodes = t.AppendSuccessors(c.nodes[:0])
		for _, n := range c.nodes {
			copied.Successors = append(copied.Successors, taskOf(n).seq())
		}
	}
	if r := t.replay; r != nil {
		for _, index := range r.order.Successors(t.index) {
			copied.Successors = append(copied.Successors, r.batch.Seq(index))
		}
	}
	copied.Accesses = append(copied.Accesses, o.accesses()...)
	if o.kind == kindDo {
		copied.Caller = t.extra().goroutine
	}
	c.ops = append(c.ops, copied)
}

var snapshotKinds = [...]snapshot.Kind{
	kindRun: snapshot.KeepsWorker, kindAsync: snapshot.Async,
	kindDo: snapshot.Other, kindClear: snapshot.Other, kindFree: snapshot.Other,
}
