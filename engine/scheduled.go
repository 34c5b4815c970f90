package engine

import (
	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/internal/base/runq"
)

// This file is the engine's side of package schedule. Elsewhere, the flag taskScheduled only keeps a task off the short
// ways, which lead to a pool without asking the schedule.

// queuer is the engine's pools as a schedule sees them.
type queuer struct{ engine *Engine }

func (q queuer) Queue(t *task) { q.engine.enqueue(t) }

func (q queuer) QueuePrioritized(tasks []runq.Prioritized[task]) {
	byPool := make(map[*pool][]runq.Prioritized[task])
	for _, prioritized := range tasks {
		if t := prioritized.Item; t.op.kind != kindDo || !t.offerTurn() {
			p := q.engine.pools[t.op.pool]
			byPool[p] = append(byPool[p], prioritized)
		}
	}
	for p, prioritized := range byPool {
		p.byPriority.PushAll(prioritized)
		p.notify()
	}
}

// suspension is an op's body that the schedule has been told is waiting.
type suspension struct {
	from   *frame
	resume func() <-chan struct{}
}

// suspend tells the schedule that a caller with frame f waits for ops up to last. The caller must resume afterwards.
func (e *Engine) suspend(f *frame, last uint64) suspension {
	if !f.inside {
		return suspension{}
	}
	return suspension{f, e.schedule.Suspend(last)}
}

// resume returns once the schedule lets the body go on.
func (e *Engine) resume(s suspension) {
	if s.resume == nil {
		return
	}
	turn := s.resume()
	if turn == nil {
		return
	}
	// A task that has been let through may need this caller's worker. Without a stand-in, the two bodies overlap.
	if b, err := blockWorker(s.from, e.opGoroutines.worker(goroutine.Current())); err == nil {
		<-turn
		b.end()
	}
}
