package progress

import (
	"context"
	"sync/atomic"
)

// Meter counts the steps of transfers. A step moves a bounded amount of data.
type Meter struct{ steps atomic.Int64 }

// Step counts a step. It does nothing if m is nil.
func (m *Meter) Step() {
	if m != nil {
		m.steps.Add(1)
	}
}

// Steps returns the count so far.
func (m *Meter) Steps() int { return int(m.steps.Load()) }

type key struct{}

// With returns a context whose collectives count their steps in m.
func With(ctx context.Context, m *Meter) context.Context { return context.WithValue(ctx, key{}, m) }

// Of returns the meter of a context, or nil.
func Of(ctx context.Context) *Meter {
	m, _ := ctx.Value(key{}).(*Meter)
	return m
}
