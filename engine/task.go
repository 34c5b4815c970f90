package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/sched/budget"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/sched/oplog"
)

// task is one run of an op, from its push to its end. It fills one cache line, and is what the graph and the queues hold.
// The rest of the run's state is in the [pushedTask] that it begins, or in the [replay] that it is part of.
//
// A task has one owner at a time: its pusher until it is linked or queued, then whoever finds it ready, and then whoever
// ends it. That one clears every reference to users' memory and gives the task back, and it may be reused at once.
//
// Others may look at it under the push lock. They may read its flags and its op's name, site, kind and pool, which only
// pushers write, and its scope. They may read its accesses and successors while they hold taskSync.mu and after Watch has
// returned true, because a watched task ends under that mutex.
type task struct {
	dep.Node
	op     *op
	replay *replay // nil for a pushed task
	index  int32   // where package dep has its node: among the ops of its batch, or else among the node slots
	flags  taskFlags
}

type taskFlags uint16

const (
	taskSimple    taskFlags = 1 << iota // see streak.go
	taskScheduled                       // it reaches its pool through the schedule
	taskLabelled
	taskIsExit // of its replay
	taskLogged // see oplog.go

	// The rest are for pushed tasks only.
	taskObserved
	taskCharged
	taskScoped
	taskHasExtra
)

// pushedTask is all the memory of one Push. It fills four cache lines, and a worker touches only the first two for a
// simple op that succeeds. If that is logged, it also needs the third, which has seq, extra and the name.
type pushedTask struct {
	task
	ctx     context.Context
	ownOp   op
	seq     uint64
	extra   *taskExtra
	details opDetails
	scope   atomic.Pointer[scopes.Scope]
	sync    taskSync
}

// taskSync is the state of a task that other goroutines than its owner may change.
type taskSync struct {
	mu      sync.Mutex
	watches *watch
	async   asyncCall
}

// taskExtra is the state that few tasks have. A replay that would need it is pushed op by op, unless it is
// only for the logs.
type taskExtra struct {
	logs      []*oplog.Log
	deviceLog *devicework.Log
	event     Event
	observers []*observer
	charge    *budget.Charge

	// For a Do, under taskSync.mu.
	caller    *waiter      // until it has been given its turn or has given up
	gaveUp    error        // why it has
	goroutine goroutine.ID // of the caller, once the function runs
}

// taskOf relies on Node being the first field of task.
func taskOf(n *dep.Node) *task { return (*task)(unsafe.Pointer(n)) }

// pushed is for a task that is in no replay. It relies on task being the first field of pushedTask.
func (t *task) pushed() *pushedTask { return (*pushedTask)(unsafe.Pointer(t)) }

func (t *task) has(f taskFlags) bool { return t.flags&f != 0 }

// seq is the task's place in push order.
func (t *task) seq() uint64 {
	if t.replay != nil {
		return t.replay.batch.Seq(t.index)
	}
	return t.pushed().seq
}

// context is that of the Push or Replay.
func (t *task) context() context.Context {
	if t.replay != nil {
		return t.replay.ctx
	}
	return t.pushed().ctx
}

// scope may return nil.
func (t *task) scope() *scopes.Scope {
	if t.replay != nil {
		return t.replay.scope.Load()
	}
	return t.pushed().scope.Load()
}

func (t *task) sync() *taskSync {
	if t.replay != nil {
		return &t.replay.syncs[t.index]
	}
	return &t.pushed().sync
}

// extra is for a task that has taskHasExtra, or is pushed and has taskLogged.
func (t *task) extra() *taskExtra { return t.pushed().extra }

func (t *pushedTask) needExtra() *taskExtra {
	if !t.has(taskHasExtra) {
		t.flags |= taskHasExtra
		t.extra = new(taskExtra)
	}
	return t.extra
}

// forget drops everything that would keep users' memory alive.
func (t *pushedTask) forget() {
	t.ctx = nil
	t.ownOp.forget()
	if t.has(taskHasExtra | taskLogged) {
		t.extra = nil
	}
	if t.has(taskScoped) {
		t.scope.Store(nil)
	}
}
