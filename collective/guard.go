package collective

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/comm/progress"
)

// A back end may be a stranger's code. If it panics, or ends its goroutine, the group is aborted, so that the call fails
// on all ranks and none is left waiting.

// guarded runs code that calls the back end, and returns a panic as an error.
func (g *Group) guarded(call func() error) error {
	panicked, err := guard.Call(call, func(exit error) { g.Abort(fmt.Errorf("the back end %w", exit)) })
	if panicked {
		return fmt.Errorf("the back end panicked: %v", err) //nolint:errorlint // the panic's value must not pass for a loss or an abort
	}
	return err
}

// exchangeGuarded is an exchange of Send or Recv. They are not guarded as a whole, since they call the user's code too.
func (g *Group) exchangeGuarded(ctx context.Context, sends, recvs []backend.Message) error {
	return g.guarded(func() error { return g.backend.Exchange(ctx, sends, recvs) })
}

// exchangePieces is exchangeGuarded for the pieces of one message, of which each is a move if ctx has a meter. Only one of
// sends and recvs has any.
func (g *Group) exchangePieces(ctx context.Context, sends, recvs []backend.Message) (err error) {
	meter := progress.Of(ctx)
	if meter == nil {
		return g.exchangeGuarded(ctx, sends, recvs)
	}
	for i := 0; i < len(sends) && err == nil; i++ {
		err = g.exchangeGuarded(ctx, sends[i:i+1], nil)
		meter.Advance()
	}
	for i := 0; i < len(recvs) && err == nil; i++ {
		err = g.exchangeGuarded(ctx, nil, recvs[i:i+1])
		meter.Advance()
	}
	return err
}

// abortBackend closes a back end that cannot abort, since that too ends the other ranks' waits.
func (g *Group) abortBackend(cause error) {
	failure := g.guarded(func() error {
		g.backend.Abort(cause)
		return nil
	})
	if failure != nil {
		_ = g.closeBackend(cause) // the caller has an error already
	}
}

func (g *Group) closeBackend(cause error) error {
	return g.guarded(func() error { return g.backend.Close(cause) })
}
