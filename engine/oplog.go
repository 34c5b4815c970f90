package engine

import (
	"slices"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/oplog"
	"github.com/varflow/varflow/ops"
)

// This file is the engine's side of package oplog, with which a profiler keeps the last ops. Unlike an observer, a log
// leaves a task on the short ways: pushFast, a streak, a compiled replay, and an end on the caller of done.
//
// A task takes the logs of the moment of its push, through a taskExtra that all such tasks share. Each tally has two appenders
// in a log: one for the owner of its slot, and one that all other goroutines which count there share.

func init() {
	oplog.SourceOf = func(engine ops.Pusher) oplog.Source { return logSource{engine.(*Engine)} }
}

// logSource keeps the methods of oplog.Source out of the engine's API.
type logSource struct{ *Engine }

func (e logSource) Appenders() int { return 2 * len(e.tallies) }

func (e logSource) Pools() (names []string) {
	for _, p := range e.pools {
		names = append(names, p.name)
	}
	return names
}

func (e logSource) Attach(log *oplog.Log) (detach func()) {
	e.deps.Lock()
	defer e.deps.Unlock()
	log.Resume(e.deps.Pushed() + 1)
	e.setLogsLocked(append(e.copyLogsLocked(), log))
	return func() {
		e.deps.Lock()
		defer e.deps.Unlock()
		e.setLogsLocked(slices.DeleteFunc(e.copyLogsLocked(), func(other *oplog.Log) bool { return other == log }))
	}
}

func (e *Engine) copyLogsLocked() []*oplog.Log {
	if e.logExtra == nil {
		return nil
	}
	return slices.Clone(e.logExtra.logs)
}

func (e *Engine) setLogsLocked(logs []*oplog.Log) {
	if len(logs) == 0 {
		e.logExtra, e.deps.Adopted = nil, nil
		return
	}
	e.logExtra = &taskExtra{logs: logs, deviceLog: e.deviceLogs.Current()}
	e.deps.Adopted = func(v *dep.Var, firstUse uint64) {
		for _, log := range logs {
			log.NoteFirstUse(v, firstUse)
		}
	}
}

func (e logSource) Started() map[uint64]string {
	started := map[uint64]string{}
	e.deps.Lock()
	defer e.deps.Unlock()
	for t := range e.pendingTasksLocked {
		if !t.has(taskLogged) {
			continue
		}
		s := t.sync()
		s.mu.Lock()
		if s.async.seq == t.seq() {
			started[t.seq()] = t.op.name
		}
		s.mu.Unlock()
	}
	return started
}

func (e logSource) Closed() bool {
	e.deps.Lock()
	defer e.deps.Unlock()
	return e.phase == closed
}

func (e logSource) Made(f *dep.Failure) bool { return e.deps.Made(f) }

func (e logSource) OnFailure(listener func()) (stop func()) {
	e.failureListeners.Store(&listener, nil)
	return func() { e.failureListeners.Delete(&listener) }
}

// logExtraLocked returns e.logExtra, which must not be nil, with the device logs of this moment.
func (e *Engine) logExtraLocked() *taskExtra {
	if e.logExtra.deviceLog != e.deviceLogs.Current() {
		e.setLogsLocked(e.logExtra.logs)
	}
	return e.logExtra
}

// giveLogsLocked comes after all else that gives the task a taskExtra of its own.
func (e *Engine) giveLogsLocked(t *pushedTask) {
	shared := e.logExtraLocked()
	t.flags |= taskLogged
	if t.has(taskHasExtra) {
		t.extra.logs, t.extra.deviceLog = shared.logs, shared.deviceLog
	} else {
		t.extra = shared
	}
}

// takeLogsLocked prepares a run of the replay. Its tasks keep their flags from one run to the next.
func (r *replay) takeLogsLocked(e *Engine) {
	isLogged := e.logExtra != nil
	if isLogged {
		r.logExtra = e.logExtraLocked()
	}
	if isLogged != r.isLogged {
		r.isLogged = isLogged
		for i := range r.tasks {
			r.tasks[i].flags ^= taskLogged
		}
	}
}

// logExtra returns what holds the task's logs, or nil if it has none.
func (t *task) logExtra() *taskExtra {
	switch {
	case !t.has(taskLogged):
		return nil
	case t.replay != nil:
		return t.replay.logExtra
	default:
		return t.extra()
	}
}

// ownsAppender tells whether the runner is a slot's owner, which needs no lock to write to a log.
func (x *runner) ownsAppender() bool { return x.worker != nil && !x.worker.isStandIn }

func (w *worker) ownAppender(log *oplog.Log) *oplog.Appender { return log.Appender(2 * w.tally.index) }

// takeAppender returns the runner's appender, which must be given to leaveAppender.
func (x *runner) takeAppender(log *oplog.Log) *oplog.Appender {
	if x.ownsAppender() {
		return x.worker.ownAppender(log)
	}
	appender := log.Appender(2*x.tally.index + 1)
	appender.Lock()
	return appender
}

func (x *runner) leaveAppender(appender *oplog.Appender) {
	if !x.ownsAppender() {
		appender.Unlock()
	}
}

// logTurn notes that the turn of a logged task has come.
func (x *runner) logTurn(t *task) {
	if x.ownsAppender() {
		x.worker.logOwnTurn(t, t.logExtra().logs)
	} else {
		x.logSharedTurn(t)
	}
}

// logOwnTurn is logTurn for a slot's owner.
func (w *worker) logOwnTurn(t *task, logs []*oplog.Log) {
	now := w.lastStop.tick
	if now == 0 || w.lastStop.pick+1 != w.picks {
		now = cpu.Ticks()
	}
	for _, log := range logs {
		appender, o := w.ownAppender(log), t.op
		turn := appender.Prepare(t.seq(), o.accesses())
		turn.Name, turn.Worker, turn.Pool = o.name, int32(w.slot.index), w.pool.index
		if !t.has(taskSimple) {
			turn.Priority, turn.Async = o.pushedPriority(), o.kind == kindAsync
		}
		appender.Begin(now)
	}
}

func (x *runner) logSharedTurn(t *task) {
	o, w, seq := t.op, x.worker, t.seq()
	turn := oplog.Turn{Name: o.name, Priority: o.pushedPriority(), Worker: -1, Pool: o.pool, Async: o.kind == kindAsync}
	if w != nil {
		turn.Worker, turn.Pool, turn.StandIn = int32(w.slot.index), w.pool.index, true
	}
	now := cpu.Ticks()
	for _, log := range t.logExtra().logs {
		appender := x.takeAppender(log)
		*appender.Prepare(seq, o.accesses()) = turn
		appender.Begin(now)
		x.leaveAppender(appender)
	}
	// Others go on writing to a shared appender, so the turn may be lost while the op runs. This lets Started find it.
	s := t.sync()
	s.mu.Lock()
	s.async.seq = seq
	s.mu.Unlock()
}

// logReturn notes that an async op has given up its worker. It takes no task, since that may have ended by now.
func (w *worker) logReturn(logs []*oplog.Log, seq uint64) {
	now := w.tickOfStop()
	for _, log := range logs {
		appender := w.takeAppender(log)
		appender.Return(now, seq)
		w.leaveAppender(appender)
	}
}

// logEnd notes the outcome of a logged task.
func (x *runner) logEnd(t *task, o outcome) {
	if o.failure == nil && x.ownsAppender() { // An owner ends only the task that it has begun last.
		x.worker.logOwnSuccess(t.logExtra().logs)
		return
	}
	now := x.worker.tickOfStop()
	for _, log := range t.logExtra().logs {
		appender := x.takeAppender(log)
		appender.End(now, t.seq(), t.op.name, uint8(o.Outcome), o.failure)
		x.leaveAppender(appender)
	}
	if o.Outcome == Failed || o.Outcome == Refused {
		x.worker.noteDelay()
		x.engine.tellFailureListeners()
	}
}

// logOwnSuccess is logEnd for the common case.
func (w *worker) logOwnSuccess(logs []*oplog.Log) {
	now := w.tickOfStop()
	for _, log := range logs {
		w.ownAppender(log).Succeed(now)
	}
}

func (e *Engine) tellFailureListeners() {
	for listener := range e.failureListeners.Range {
		(*listener.(*func()))()
	}
}

// lastStop is when a logged op last gave up a worker. Reading the clock is the dearest part of logging, so if the worker
// goes straight on to another op, that starts at the same tick.
type lastStop struct {
	tick uint64 // or 0, if something has taken time since
	pick uint32 // worker.picks at that time
}

// tickOfStop reads the clock, and remembers it unless w is nil.
func (w *worker) tickOfStop() uint64 {
	now := cpu.Ticks()
	if w != nil {
		w.lastStop = lastStop{now, w.picks}
	}
	return now
}

// noteDelay says that the worker does something between two ops that may take microseconds, such as to wake another.
// w may be nil.
func (w *worker) noteDelay() {
	if w != nil {
		w.lastStop.tick = 0
	}
}
