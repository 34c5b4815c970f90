package callback

import (
	"context"
	"sync"

	"github.com/varflow/varflow/internal/sched/recording"
)

// Future is a [Done] that can be awaited: pass its Done method as the callback, and call Wait.
// The zero value is ready to use.
type Future struct {
	create sync.Once
	settle sync.Once
	ended  chan struct{}
	err    error
}

// Done records the outcome and releases the waiters. The first call counts.
func (f *Future) Done(err error) {
	f.settle.Do(func() {
		f.err = err
		close(f.channel())
	})
}

// Wait returns the outcome once it is known, or the cause of ctx if that ends first.
func (f *Future) Wait(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Future.Wait"); err != nil {
		return err
	}
	select {
	case <-f.channel():
	case <-ctx.Done():
	}
	select {
	case <-f.channel():
		return f.err
	default:
		return context.Cause(ctx)
	}
}

func (f *Future) channel() chan struct{} {
	f.create.Do(func() { f.ended = make(chan struct{}) })
	return f.ended
}
