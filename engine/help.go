package engine

import (
	"context"

	"github.com/varflow/varflow/internal/fanout"
	"github.com/varflow/varflow/ops"
)

// helpers is an op's context, seen as the pool over which the op may spread its work.
type helpers framed

var _ fanout.Pool = (*helpers)(nil)

// Workers is 1 under the debugging schedules, whose order a push from inside an op would make depend on timing.
func (h *helpers) Workers() int {
	if h.worker == nil || h.engine.serial != nil || h.engine.shuffle != nil {
		return 1
	}
	return len(h.worker.pool.seats)
}

// Help ignores cancellation, since the op that it serves has begun, and will do the work anyway.
func (h *helpers) Help(name string, work func()) {
	run := func(context.Context) error {
		work()
		return nil
	}
	h.engine.Push(context.WithoutCancel((*framed)(h)), ops.Op{Name: name, Run: run, Pool: h.worker.pool.name})
}
