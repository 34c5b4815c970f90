package room

import (
	"context"

	"github.com/varflow/varflow/ops"
)

// Await blocks for as long as a Push with ctx would at MaxPending, and pushes nothing. Package engine sets it, and takes
// only an Engine.
var Await func(ctx context.Context, engine ops.Pusher)
