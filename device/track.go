package device

import (
	"context"
	"time"

	"github.com/varflow/varflow/internal/sched/devicework"
)

// track is one stream in a trace. One goroutine at a time ends its spans.
type track struct {
	name    string
	lastEnd time.Time
}

// span is work that has been started. It is the zero value, and has read no clock, if nothing traces the work.
type span struct {
	log   devicework.Log
	name  string
	start time.Time
}

func beginSpan(ctx context.Context, name string) span {
	log := devicework.LogOf(ctx)
	if log == nil {
		return span{}
	}
	return span{log: log, name: name, start: time.Now()}
}

// end logs a span whose work has just been seen to end. A stream runs in order, so that cannot have begun before the last
// one ended.
func (t *track) end(s span) {
	if s.log == nil {
		return
	}
	if s.start.Before(t.lastEnd) {
		s.start = t.lastEnd
	}
	t.lastEnd = time.Now()
	s.log(devicework.Span{Name: s.name, Queue: t.name, Start: s.start, End: t.lastEnd})
}
