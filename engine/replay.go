package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// replay is one run of a plan, with a task for each op. It is reused for run after run, and replays that overlap each
// have their own.
//
// Its tasks are made once, and their order among themselves is the plan's. So starting it costs only for its boundary,
// which package dep joins to the graph. From there on they are tasks like any other. It counts as one op in its scope.
type replay struct {
	plan  *plan
	order *dep.Plan // the plan's
	batch *dep.Batch
	tasks []task
	syncs []taskSync

	// Set for each run, under the push lock.
	ctx         context.Context
	logExtra    *taskExtra // see oplog.go
	isLogged    bool       // its tasks have taskLogged
	scope       atomic.Pointer[scopes.Scope]
	overwriting []int32 // the tasks that have an op of their own in this run; see overwrite
	unsent      []*task // ready at the start, and not for a ring
	pools       []*pool // with tasks that were ready at the start
}

func newReplay(p *plan) *replay {
	r := &replay{plan: p, order: p.order, tasks: make([]task, len(p.ops)), syncs: make([]taskSync, len(p.ops))}
	nodes := make([]*dep.Node, len(p.ops))
	for i := range r.tasks {
		t := &r.tasks[i]
		t.op, t.replay, t.index, t.flags = &p.ops[i], r, int32(i), p.engine.taskFlags
		if p.order.IsExit(t.index) {
			t.flags |= taskIsExit
		}
		if t.op.isSimple(t.flags) {
			t.flags |= taskSimple
		}
		nodes[i] = &t.Node
	}
	r.batch = dep.NewBatch(p.order, nodes)
	return r
}

// replay pushes the plan's ops.
func (p *plan) replay(ctx context.Context) {
	e := p.engine
	if ctx == nil {
		for _, call := range p.calls {
			e.push(ctx, &call.spec, call.kind, nil, call.access)
		}
		return
	}
	var by origin
	by.ctx, by.from = e.enter(ctx)
	if p.order == nil {
		for i := range p.calls {
			e.disownForeign(p.calls[i].access)
		}
		e.reserveBytes(&by, p.bytes)
		e.lockWithRoom(&by, kindRun)
		p.pushOpByOpAndUnlock(&by)
		return
	}

	p.order.DisownForeign(&e.deps)
	e.lockWithRoom(&by, kindRun)
	if e.phase != open || e.observers != nil || !e.deps.ClaimAll(p.order) {
		p.pushOpByOpAndUnlock(&by)
		return
	}
	// A replay is taken only now, or each caller that waits for room would hold the memory of one.
	p.take().startAndUnlock(&by)
}

// pushOpByOpAndUnlock is for a replay in which some op needs a task of its own: one that is wrong, is observed, or takes
// from the budget. The ops still enter in one step.
func (p *plan) pushOpByOpAndUnlock(by *origin) {
	e := p.engine
	var ready []*task
	for i := range p.calls {
		call := &p.calls[i]
		by.site = call.site
		t, _, isReady := e.joinLocked(by, &call.spec, call.kind, call.access)
		switch {
		case !isReady:
		case e.pusherEndsLocked(t):
			// Others may push in this gap. But the engine is closing, so it refuses all except the pushes of ops that are
			// running, which have no fixed place in the order anyway.
			e.deps.Unlock()
			e.dispatchPushed(t, true)
			e.deps.Lock()
		default:
			ready = append(ready, t)
		}
	}
	e.deps.Unlock()
	for _, t := range ready {
		e.dispatchPushed(t, false)
	}
}

// startAndUnlock joins the replay to the graph, and sends on the tasks that are ready.
func (r *replay) startAndUnlock(by *origin) {
	e := r.plan.engine
	for _, index := range r.overwriting {
		r.tasks[index].op = &r.plan.ops[index]
	}
	r.ctx, r.overwriting, r.unsent, r.pools = by.ctx, r.overwriting[:0], r.unsent[:0], r.pools[:0]
	r.takeLogsLocked(e)
	e.deps.StartBatch(r.batch)
	if scope := by.from.scope; scope != nil {
		r.scope.Store(scope)
		scope.Enter(&e.deps, r.batch.LastExit())
		e.deadlocks.NoteScopedPush()
	}
	e.watchdog.NotePush()
	e.noteReplayLocked(r.plan)

	e.deps.JoinBatch(r.batch, r.overwrite, r.stage)
	var few [4]*pool
	pools := append(few[:0], r.pools...)
	for _, p := range pools {
		p.pushed.Publish()
	}
	// The replay cannot end, and so cannot be started again, while a task is unsent. So this list stays valid in the loop.
	unsent := r.unsent
	e.deps.Unlock()
	for _, p := range pools {
		p.notify()
	}
	by.from.notePush()
	for _, t := range unsent {
		e.dispatchPushed(t, false)
	}
}

// stage takes a task that is ready at the start.
func (r *replay) stage(index int32) {
	t := &r.tasks[index]
	if !t.goesToRing() {
		r.unsent = append(r.unsent, t)
		return
	}
	p := r.plan.engine.pools[t.op.pool]
	p.pushed.Stage(t)
	if !slices.Contains(r.pools, p) {
		r.pools = append(r.pools, p)
	}
}

// overwrite makes a task's write to v an Overwrite for this run, as a push would because v is spent. The plan's op is
// shared with other runs, so the task gets a copy.
func (r *replay) overwrite(index int32, v *dep.Var) {
	t := &r.tasks[index]
	at := slices.IndexFunc(t.op.accesses(), func(a dep.Access) bool { return a.Var() == v })
	if t.op.accesses()[at].Mode() == dep.Overwrite {
		return
	}
	if t.op == &r.plan.ops[index] {
		t.op = t.op.clone()
		r.overwriting = append(r.overwriting, index)
	}
	t.op.accesses()[at] = dep.NewAccess(v, dep.Overwrite)
}

// prefetch starts to fetch some of the tasks, so that they do not arrive one after another when they are counted down.
func (r *replay) prefetch(indices []int32) {
	const most = 8
	cpu.PrefetchLines(unsafe.Pointer(unsafe.SliceData(r.tasks)), indices[:min(len(indices), most)])
}

// finish is called by whoever ends the replay's last task, and tells whether it woke a goroutine that was asleep.
func (r *replay) finish() (woke bool) {
	r.ctx, r.logExtra = nil, nil
	scope := r.scope.Load()
	if scope != nil {
		r.scope.Store(nil)
	}
	r.plan.put(r)
	return scope.Leave()
}
