package engine

import (
	"fmt"

	"github.com/varflow/varflow/internal/base/guard"
)

func (t *task) hasListeners(o outcome) bool { return t.op.reports(o) || t.has(taskObserved) }

// reports tells whether the op's onComplete is to hear of an outcome.
func (o *op) reports(result outcome) bool {
	return o.has(opOnComplete) || (result.failure != nil && o.has(opOnFailure))
}

// callListeners calls the listeners from the first-th on: OnComplete, and then the observers. One that crashes cannot change
// an outcome that others may have heard, so its failure goes only to the log, the scope and WaitAll.
func (x *runner) callListeners(t *task, o outcome, first int) {
	listeners := 1
	if t.has(taskObserved) {
		listeners += len(t.extra().observers)
	}
	for i := first; i < listeners; i++ {
		_, err := guard.Call(
			func() error {
				if i > 0 {
					t.extra().observers[i-1].observe(t.extra().event)
				} else if t.op.reports(o) {
					t.op.onComplete(o.err())
				}
				return nil
			},
			func(err error) {
				x.listenerCrashed(t, i, err)
				x.callListeners(t, o, i+1)
				x.handOn(x.release(t, o))
			})
		if err != nil {
			x.listenerCrashed(t, i, err)
		}
	}
}

func (x *runner) listenerCrashed(t *task, listener int, err error) {
	who := "OnComplete"
	if listener > 0 {
		who = "observer"
	}
	e := x.engine
	err = fmt.Errorf("%s: %w", who, err)
	e.logCrash(t.op.name, err)
	f := e.newFailure(t, err)
	e.ledger.Add(f)
	t.scope().Note(f)
}
