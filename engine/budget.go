package engine

import (
	"github.com/varflow/varflow/internal/sched/budget"
	"github.com/varflow/varflow/ops"
)

// This file applies MaxPendingBytes to pushes. Package budget does the counting.

// countedBytes returns how much of the budget an op takes.
func (l *limits) countedBytes(spec *ops.Op) int64 {
	if l.bytes == nil || spec.Bytes <= 0 {
		return 0
	}
	return l.bytes.Clamp(spec.Bytes)
}

// reserveBytes waits until bytes fit in the budget, as far as a push may wait, and reserves them.
func (e *Engine) reserveBytes(by *origin, bytes int64) {
	switch b := e.limits.bytes; {
	case bytes == 0:
	case by.from.inside:
		b.ReserveNow(bytes)
	case !b.TryReserve(bytes):
		e.schedule.BeginWait()
		defer e.schedule.EndWait()
		b.Reserve(bytes, stopsWaiting(by.ctx).Done(), e.closing)
	}
}

// chargeLocked has a new task hold its bytes, or for a Free, those of its variable.
func (e *Engine) chargeLocked(t *pushedTask, spec *ops.Op) {
	var charge *budget.Charge
	if bytes := e.limits.countedBytes(spec); bytes > 0 {
		charge = e.limits.bytes.Charge(bytes)
		for _, a := range t.ownOp.accesses() {
			if a.Mode().Writes() {
				a.Var().NoteCharge(charge)
			}
		}
	} else if t.ownOp.kind == kindFree && !t.ownOp.has(opWrong) {
		if charge = t.ownOp.accesses()[0].Var().Charge(); charge != nil {
			charge.Hold()
		}
	}
	if charge != nil {
		t.needExtra().charge = charge
		t.flags |= taskCharged
	}
}
