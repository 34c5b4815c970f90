package engine

import (
	"context"

	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/ops"
)

// opPool is an op's context, seen as the pool over which the op may spread its work.
type opPool framed

var _ fanout.Pool = (*opPool)(nil)

// Workers is 1 under the debugging schedules, whose order a push from inside an op would make depend on timing.
func (p *opPool) Workers() int {
	if p.worker == nil || p.engine.schedule.TakesOps() {
		return 1
	}
	return len(p.worker.pool.slots)
}

// Help ignores cancellation, since the op that it serves has begun, and will do the work anyway.
func (p *opPool) Help(name string, work func()) {
	run := func(context.Context) error {
		work()
		return nil
	}
	p.engine.Push(context.WithoutCancel((*framed)(p)), ops.Op{Name: name, Run: run, Pool: p.worker.pool.name})
}
