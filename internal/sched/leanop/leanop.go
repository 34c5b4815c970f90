package leanop

import (
	"context"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Package engine sets these, since they are no part of the public API. Their engine must be an *engine.Engine, a type that
// this package cannot name. The op must have an Async and an OnComplete.
var (
	// IsEngine tells whether p is one.
	IsEngine = func(ops.Pusher) bool { return false }

	// Push is Engine.Push for an op whose OnComplete hears only of a failure. Its success so runs no listener, for which the
	// engine would start a goroutine.
	Push func(ctx context.Context, engine ops.Pusher, op *ops.Op, access []vars.Access)

	// Start is Push for an op whose Async is too short to be worth a worker. If the op can run at once, its inputs are good
	// and nothing observes it, Start returns it, and the caller does what Async would have. Otherwise it returns nil,
	// and the op runs as one of Push does.
	Start func(ctx context.Context, engine ops.Pusher, op *ops.Op, access []vars.Access) Started
)

// Started is an op that Start has started. Unlike a callback, it costs no allocation.
type Started interface {
	// Done is the op's callback. It must be called exactly once, with the op's engine.
	Done(engine ops.Pusher, err error)
}
