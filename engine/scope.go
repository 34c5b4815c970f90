package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine/internal/scopes"
)

// Scope is a group of ops that can be awaited apart from the rest, such as those of one request.
// It needs no closing.
type Scope struct {
	engine *Engine
	ops    *scopes.Scope
}

// Scope returns a context whose ops belong to a new scope, as do the ops that they push with their own contexts.
// Scopes nest: those ops also belong to the scope of ctx, if it has one.
func (e *Engine) Scope(ctx context.Context) (context.Context, *Scope) {
	c := e.newScopeContext(ctx)
	return c, &Scope{e, c.scope}
}

// Wait blocks until none of the scope's ops is pending. It returns, joined in push order, their failures and those
// that skipped them since the last Wait, even if a wait of another kind has returned those.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up. Inside one of the scope's own
// ops, Wait returns [ErrDeadlock].
func (s *Scope) Wait(ctx context.Context) error {
	from, err := s.engine.beginWait(ctx, "Scope.Wait")
	if err != nil {
		return err
	}
	if s.ops.Contains(from.opScope) {
		return fmt.Errorf("Scope.Wait: %w", ErrDeadlock)
	}
	if s.ops.Blocker() != nil {
		if err := s.block(ctx, from); err != nil {
			return err
		}
	}
	return join(s.engine.ledger.ReportForScope(s.ops.TakeFailures()))
}

// Detach is Wait for a caller that has to leave, such as a request past its deadline. It returns at once. When none of
// the scope's ops is pending, done is told what Wait would return, and [Engine.Close] does not return that again.
//
// Close waits for done, which runs on a goroutine of its own and must not call Close.
func (s *Scope) Detach(done callback.Done) {
	s.engine.goroutines.Go(func() {
		err := s.Wait(context.Background())
		s.engine.callLogged("the done of a detached scope crashed", func() { done(err) })
	})
}

func (s *Scope) block(ctx context.Context, from *frame) error {
	e := s.engine
	w := e.newWaiter()
	defer e.putWaiter(w)
	w.from, w.goal.Scope = from, s.ops
	defer e.resume(e.suspend(from, math.MaxUint64))

	for blocker := s.ops.Blocker(); blocker != nil; {
		var err error
		blocker.Idle.Add(&w.Sleeper)
		if blocker.Busy() {
			err = e.block(ctx, w)
		}
		blocker.Idle.Remove(&w.Sleeper)
		blocker = s.ops.Blocker()
		if err != nil && (blocker != nil || errors.Is(err, ErrDeadlock)) {
			return e.gaveUp(err, w.goal)
		}
	}
	return nil
}
