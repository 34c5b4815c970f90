package engine

import (
	"fmt"

	"github.com/varflow/varflow/internal/guard"
)

// end tells an op's listeners its outcome and then releases its variables.
func (x *runner) end(r *record, o outcome) (next *record) {
	if r.has(flagOnComplete | flagObserved) {
		if r.has(flagObserved) {
			r.extra.event.finish(o)
		}
		x.tell(r, o, 0)
	}
	return x.release(r, o)
}

// tell calls the listeners from the first-th on: OnComplete, and then the observers. One that crashes cannot change
// an outcome that others may have heard, so its failure goes only to the log and to WaitAll.
func (x *runner) tell(r *record, o outcome, first int) {
	listeners := 1
	if r.has(flagObserved) {
		listeners += len(r.extra.observers)
	}
	for i := first; i < listeners; i++ {
		_, err := guard.Call(
			func() error {
				if i > 0 {
					r.extra.observers[i-1].observe(r.extra.event)
				} else if r.has(flagOnComplete) {
					r.onComplete(o.err())
				}
				return nil
			},
			func(err error) {
				x.listenerCrashed(r, i, err)
				x.tell(r, o, i+1)
				x.handOn(x.release(r, o))
			})
		if err != nil {
			x.listenerCrashed(r, i, err)
		}
	}
}

func (x *runner) listenerCrashed(r *record, listener int, err error) {
	who := "OnComplete"
	if listener > 0 {
		who = "observer"
	}
	e := x.engine
	err = fmt.Errorf("%s: %w", who, err)
	e.logCrash(r.name, err)
	f := e.fail(r, err)
	e.ledger.add(f)
	r.scope.Load().note(f)
}

// release leaves the outcome in the op's variables, and lets everything that waits for it go on.
func (x *runner) release(r *record, o outcome) (next *record) {
	for _, a := range r.accesses() {
		switch v := a.Var(); {
		case !a.Mode().Writes():
		case a.Mode().OutlivesSkip() && (o.Outcome == Skipped || o.Outcome == Refused):
			v.Written(v.Failure())
		default:
			v.Written(o.failure)
		}
	}
	var scope *Scope
	if r.has(flagScope) {
		scope = r.scope.Load()
		scope.note(o.failure)
	}
	// The op is counted before a wait can see it end, so Stats after that wait includes it.
	x.tally.ended[o.Outcome].Add(1)

	successors, ok := r.TryEnd()
	woke := false
	if !ok {
		successors, woke = r.endWatched()
	}
	if successors > 0 {
		next = x.arrive(r, successors)
	}
	if scope != nil {
		woke = scope.remove() || woke
	}
	r.forget()
	x.recycle(r)

	e := x.engine
	if e.room.armed.Load() {
		e.room.fire()
	}
	if x.worker == nil {
		e.checkIdle()
	} else if woke {
		x.worker.woke = true
	}
	return next
}

// arrive counts r's successors down. A worker keeps the first that is ready for itself, and puts the others in its own
// queue, so that they run where r's results are in cache.
func (x *runner) arrive(r *record, successors int) (next *record) {
	w := x.worker
	staged := false
	for n := range r.Successors(successors) {
		if !n.Arrive() {
			continue
		}
		switch s := recordOf(n); {
		case w == nil || s.pool != w.pool.index || s.has(flagGated):
			x.engine.dispatch(s)
		case next == nil && s.rank() >= 0:
			next = s
		case s.has(flagPriority) || w.standIn:
			x.engine.dispatch(s)
		default:
			w.seat.local.Stage(s)
			staged = true
		}
	}
	if staged {
		w.seat.local.Publish()
		w.pool.notify()
	}
	return next
}

func (x *runner) recycle(r *record) {
	if x.worker == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
	}
	b := x.free
	if b == nil {
		b = new(batch)
		x.free = b
	}
	b.records[b.n] = r
	if b.n++; b.n == batchRecords {
		x.free = x.engine.depot.deposit(b)
	}
}
