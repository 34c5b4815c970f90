package devicework

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/ops"
)

// Logs is the logs of an engine's running profilers. The zero value has none. It is safe for concurrent use.
type Logs struct {
	mu     sync.Mutex
	logs   []*Log
	joined atomic.Pointer[Log]
}

// LogsOf returns the logs of an engine, or nil if p neither is one nor embeds one. Package engine replaces it when it is
// initialized, which keeps the logs out of its API.
var LogsOf = func(ops.Pusher) *Logs { return nil }

// Add has log called for the work that begins until remove is called.
func (l *Logs) Add(log Log) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setLocked(append(slices.Clone(l.logs), &log))
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.setLocked(slices.DeleteFunc(slices.Clone(l.logs), func(other *Log) bool { return other == &log }))
	}
}

// setLocked keeps logs, which nobody may change afterwards, since work that has begun still uses the earlier ones.
func (l *Logs) setLocked(logs []*Log) {
	l.logs = logs
	if len(logs) == 0 {
		l.joined.Store(nil)
		return
	}
	joined := Log(func(s Span) {
		for _, log := range logs {
			(*log)(s)
		}
	})
	l.joined.Store(&joined)
}

// Current returns one log that calls all of the present ones, or nil if there are none. The pointer stays the same until
// one is added or removed.
func (l *Logs) Current() *Log { return l.joined.Load() }

// WithEngine returns a context whose device work goes to the profilers of e that are running when that work begins. It
// is for a goroutine that outlives ops. The context of an op needs none of this.
func WithEngine(ctx context.Context, e ops.Pusher) context.Context {
	logs := LogsOf(e)
	if logs == nil {
		return ctx
	}
	return &engineContext{ctx, logs}
}

type engineContext struct {
	context.Context
	logs *Logs
}

func (c *engineContext) Value(key any) any {
	if _, ok := key.(Key); !ok {
		return c.Context.Value(key)
	}
	if log := c.logs.Current(); log != nil {
		return *log
	}
	return nil
}
