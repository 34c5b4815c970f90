package progress

import (
	"context"
	"sync/atomic"
)

// Meter counts the moves of transfers, each of which is of a bounded amount of data.
type Meter struct{ moves atomic.Int64 }

// Advance counts a move. It does nothing if m is nil.
func (m *Meter) Advance() {
	if m != nil {
		m.moves.Add(1)
	}
}

// Moves returns the count so far.
func (m *Meter) Moves() int { return int(m.moves.Load()) }

type key struct{}

// With returns a context whose collectives count their moves in m.
func With(ctx context.Context, m *Meter) context.Context { return context.WithValue(ctx, key{}, m) }

// Of returns the meter of a context, or nil.
func Of(ctx context.Context) *Meter {
	m, _ := ctx.Value(key{}).(*Meter)
	return m
}
