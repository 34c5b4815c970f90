package room

import (
	"context"

	"github.com/varflow/varflow/ops"
)

// Await blocks for as long as a Push with ctx would at MaxPending, and pushes nothing. Package engine sets it, since
// it is no part of the public API. Its argument must be an *engine.Engine, a type that this package cannot name.
var Await func(ctx context.Context, engine ops.Pusher)
