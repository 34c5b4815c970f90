package engine

import (
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/ops"
)

// A profiler adds a log of device work to its engine for as long as it observes it. An op takes the logs of the moment
// of its push, as it does the observers, and package device finds them in the op's context.

// embedder is an engine, or a user's type that embeds one.
type embedder interface{ embedded() *Engine }

func (e *Engine) embedded() *Engine { return e }

func init() {
	devicework.LogsOf = func(p ops.Pusher) *devicework.Logs {
		if h, ok := p.(embedder); ok && h.embedded() != nil {
			return &h.embedded().deviceLogs
		}
		return nil
	}
}

// deviceLog returns nil unless a profiler was running when the task was pushed.
func (t *task) deviceLog() *devicework.Log {
	switch {
	case t.has(taskLogged):
		return t.logExtra().deviceLog
	case t.has(taskObserved):
		return t.extra().deviceLog
	default:
		return nil
	}
}
