package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/sched/ctxkey"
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
	if ctx != nil && ctx.Value(ctxkey.KeepFailures{}) != nil {
		return nil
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

	if !w.awaitBlocker() {
		return nil
	}
	err := e.block(ctx, w)
	w.leaveBlocker()
	if err != nil && (s.ops.Blocker() != nil || errors.Is(err, ErrDeadlock)) {
		return e.gaveUp(err, w.goal)
	}
	return nil
}

// awaitBlocker has w woken when the scope that it waits for may have become idle. It returns false if that is idle now, or
// if w waits for no scope.
func (w *waiter) awaitBlocker() bool {
	for w.goal.Scope != nil {
		w.leaveBlocker()
		w.blocker = w.goal.Scope.Blocker()
		if w.blocker == nil {
			break
		}
		w.blocker.Idle.Add(&w.Sleeper)
		if w.blocker.Busy() {
			return true
		}
	}
	return false
}

func (w *waiter) leaveBlocker() {
	if w.blocker != nil {
		w.blocker.Idle.Remove(&w.Sleeper)
		w.blocker = nil
	}
}
