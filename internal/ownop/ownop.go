package ownop

import (
	"context"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Push is Engine.Push for an op whose OnComplete hears only of a failure. Its success so runs no listener, for which the
// engine would start a goroutine.
//
// Package engine sets it, since it is no part of the public API. engine must be an *engine.Engine, a type that this package
// cannot name.
var Push func(ctx context.Context, engine ops.Pusher, op ops.Op, access []vars.Access)
