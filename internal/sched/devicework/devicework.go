package devicework

import (
	"context"
	"time"
)

// Span is some work on one queue of a device, as the host has seen it.
type Span struct {
	Name string
	// Queue names the device too, as in "opencl:0 compute". The spans of one queue do not overlap.
	Queue      string
	Start, End time.Time
}

// Log takes spans. It may be called from several goroutines at once, and must not block.
type Log func(Span)

// Key finds the [Log] of a context, which may be nil.
type Key struct{}

// LogOf returns the log of a context, or nil if nothing traces its work.
func LogOf(ctx context.Context) Log {
	log, _ := ctx.Value(Key{}).(Log)
	return log
}
