package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/ops"
)

// Outcome is the way in which an op ended.
type Outcome uint8

const (
	// Succeeded is an op that ran and met no error.
	Succeeded Outcome = iota
	// Failed is an op that ran and itself failed.
	Failed
	// Skipped is an op that handed on the error of an input. If it is an Always op, it ran first.
	Skipped
	// Refused is a wrong push, or an op whose context had ended or whose engine had closed by its turn. So is a
	// model store's rewind to an iteration that is not kept, and an optimizer's step that a device fails before it has
	// changed anything.
	Refused

	outcomes = iota
)

func (o Outcome) String() string {
	if o >= outcomes {
		return fmt.Sprintf("Outcome(%d)", uint8(o))
	}
	return [outcomes]string{"succeeded", "failed", "skipped", "refused"}[o]
}

// Event is the life of one op, as an observer is told it.
type Event struct {
	// ID is the op's place in push order, from 1.
	ID   uint64
	Name string
	// After lists, in order, the IDs of the ops that it had to follow, whether or not they had ended when it was pushed.
	// Of a variable's readers beyond the first 1024, those that had ended may be missing. Observers share the slice.
	After []uint64

	Pool     string
	Priority int
	Async    bool
	// Worker is the number of the worker in Pool that took the op, or -1 if none did, as for a Do, for some
	// calls of Clear and Free, and for some ops after Close.
	Worker int
	// StandIn says that it was taken by a stand-in for that worker.
	StandIn bool

	// Started is when the op's turn came, and Returned when it gave up its worker. Only an async op has Ended later.
	Pushed, Started, Returned, Ended time.Time

	Outcome Outcome
	// Err is the *ops.Error of any outcome but Succeeded.
	Err error
}

type observer struct{ observe func(Event) }

// observedReaders bounds the memory that a variable spends on Event.After.
const observedReaders = 1024

// Observe has observe called for each op that is pushed from now until stop is called. The call comes when the op
// ends, before its variables are released. Calls may be concurrent, and must not push or wait.
//
// An observed op costs about half a microsecond more.
func (e *Engine) Observe(observe func(Event)) (stop func()) {
	o := &observer{observe}
	e.deps.Lock()
	defer e.deps.Unlock()
	e.observers = append(slices.Clip(e.observers), o)
	e.deps.KeepReaders = observedReaders
	return func() {
		e.deps.Lock()
		defer e.deps.Unlock()
		e.observers = slices.DeleteFunc(slices.Clone(e.observers), func(other *observer) bool { return other == o })
		if len(e.observers) == 0 {
			e.observers, e.deps.KeepReaders = nil, 0
		}
	}
}

func (e *Engine) beginEventLocked(t *pushedTask, spec *ops.Op) {
	o := &t.ownOp
	after := e.deps.Predecessors(o.accesses())
	slices.Sort(after)
	extra := t.needExtra()
	extra.observers = e.observers
	extra.deviceLog = e.deviceLogs.Current()
	extra.event = Event{
		ID: t.seq, Name: o.name, After: slices.Compact(after), Pool: e.pools[o.pool].name, Priority: spec.Priority,
		Async: o.kind == kindAsync, Worker: -1, Pushed: time.Now(),
	}
	t.flags |= taskObserved
}

// begin notes that the op's turn has come. w may be nil, and for a Clear may be of any pool.
func (ev *Event) begin(w *worker) {
	if w != nil {
		ev.Pool, ev.Worker, ev.StandIn = w.pool.name, w.slot.index, w.isStandIn
	}
	ev.Started = time.Now()
}

func (ev *Event) markReturned() { ev.Returned = time.Now() }

func (ev *Event) finish(o outcome) {
	ev.Outcome, ev.Err, ev.Ended = o.Outcome, o.err(), time.Now()
	if ev.Returned.IsZero() {
		ev.Returned = ev.Ended
	}
}
