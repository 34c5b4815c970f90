package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/recording"
)

// Scope is a group of ops that can be awaited apart from the rest, such as those of one request.
// It needs no closing.
type Scope struct {
	engine  *Engine
	parent  *Scope
	pending atomic.Int64
	idle    signal
	ledger  ledger
	ops     []dep.Handle // in push order, some of them ended; under the push lock
}

// Scope returns a context whose ops belong to a new scope, as do the ops that they push with their own contexts.
// Scopes nest: those ops also belong to the scope of ctx, if it has one.
func (e *Engine) Scope(ctx context.Context) (context.Context, *Scope) {
	c := &framed{Context: ctx, engine: e, frame: *e.frameOf(ctx)}
	c.scope = &Scope{engine: e, parent: c.scope}
	return c, c.scope
}

// Wait blocks until none of the scope's ops is pending. It returns, joined in push order, their failures and those
// that skipped them since the last Wait, even if a wait of another kind has returned those.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up. Inside one of the scope's own
// ops, Wait returns [ErrDeadlock].
func (s *Scope) Wait(ctx context.Context) error {
	if err := recording.Refuse(ctx, "Scope.Wait"); err != nil {
		return err
	}
	e := s.engine
	b := blockage{from: e.frameOf(ctx), abort: e.abandoned, awaited: goal{scope: s}}
	if s.contains(b.from.own) {
		return fmt.Errorf("Scope.Wait: %w", ErrDeadlock)
	}
	if s.pending.Load() > 0 {
		if err := s.block(ctx, &b); err != nil {
			return e.gaveUp(err, b.awaited)
		}
	}
	failures, unlisted := s.ledger.take()
	for _, f := range failures {
		e.ledger.report(f)
	}
	return join(listFailures(failures, unlisted))
}

// Detach is Wait for a caller that has to leave, such as a request past its deadline. It returns at once. When none of
// the scope's ops is pending, done is told what Wait would return, and [Engine.Close] does not return that again.
//
// Close waits for done, which runs on a goroutine of its own and must not call Close.
func (s *Scope) Detach(done callback.Done) {
	s.engine.crew.spawn(func() {
		err := s.Wait(context.Background())
		s.engine.callLogged("the done of a detached scope crashed", func() { done(err) })
	})
}

func (s *Scope) block(ctx context.Context, b *blockage) error {
	e := s.engine
	w := e.newWaiter()
	defer e.putWaiter(w)
	e.serial.suspend(b.from, math.MaxUint64)
	defer e.serial.resume(b.from, math.MaxUint64)
	for {
		var err error
		if s.idle.add(w); s.pending.Load() > 0 {
			err = e.block(ctx, w, b)
		}
		if s.idle.remove(w); s.pending.Load() == 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// contains tells whether inner is s or lies within it.
func (s *Scope) contains(inner *Scope) bool {
	for ; inner != nil; inner = inner.parent {
		if inner == s {
			return true
		}
	}
	return false
}

func (s *Scope) add(r *record) {
	r.scope.Store(s)
	r.flags |= flagScope
	for ; s != nil; s = s.parent {
		s.pending.Add(1)
		if len(s.ops) == cap(s.ops) {
			// With half the slice left empty, the cost for each op is constant.
			s.ops = slices.DeleteFunc(s.ops, func(h dep.Handle) bool { return !h.Live() })
			s.ops = slices.Grow(s.ops, max(len(s.ops), firstScopeOps))
		}
		s.ops = append(s.ops, r.Handle())
	}
}

// firstScopeOps is room for a small request.
const firstScopeOps = 16

// note records f, which may be nil, in s, which may be too.
func (s *Scope) note(f *dep.Failure) {
	for ; s != nil && f != nil; s = s.parent {
		s.ledger.add(f)
	}
}

// remove counts an op out, and tells whether that woke a waiter.
func (s *Scope) remove() (woke bool) {
	for ; s != nil; s = s.parent {
		if s.pending.Add(-1) == 0 && s.idle.armed.Load() {
			woke = s.idle.fire() || woke
		}
	}
	return woke
}
