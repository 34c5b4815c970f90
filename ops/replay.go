package ops

import (
	"context"

	"github.com/varflow/varflow/internal/sched/recording"
)

// AtReplay returns true if ctx is recording, as it is inside the engine's Record. It then keeps push, and each replay
// calls push at this place among the recorded ops, with the replay's context. Otherwise it does nothing.
//
// A function that takes state when it pushes, such as a count of its calls, begins with AtReplay, so that each replay
// takes that state afresh:
//
//	func (l *Loader) Next(ctx context.Context, batch *tensor.Tensor) {
//		if ops.AtReplay(ctx, func(ctx context.Context) { l.Next(ctx, batch) }) {
//			return
//		}
//		l.position++
//		...
//	}
func AtReplay(ctx context.Context, push func(ctx context.Context)) bool {
	r := recording.Of(ctx)
	return r != nil && r.Keep(ctx, push)
}
