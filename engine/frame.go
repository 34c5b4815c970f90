package engine

import (
	"context"
	"unsafe"
	"weak"

	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/fanout"
)

// frame is what a context tells an engine about its caller. It never changes, since a context may outlive its op.
type frame struct {
	scope  *Scope  // counts the ops pushed with the context
	inside bool    // the context is, or derives from, that of an op or a Do
	own    *Scope  // counts that op
	worker *worker // runs that op, or the op around that Do
	async  bool    // the worker is held only until Async returns
	do     *doCall // the innermost Do
}

var outermost frame

type frameKey struct{ engine *Engine }

// framed is a context with a frame: that of an op, or of a scope.
type framed struct {
	context.Context
	frame
	engine   *Engine
	ofOp     bool
	inputErr error
}

func (c *framed) Value(key any) any {
	switch key := key.(type) {
	case frameKey:
		if key.engine == c.engine {
			return &c.frame
		}
	case ctxkey.InputErr:
		if c.ofOp {
			return c.inputErr
		}
	case fanout.PoolKey:
		if c.ofOp {
			return (*opPool)(c)
		}
	}
	return c.Context.Value(key)
}

func (e *Engine) frameOf(ctx context.Context) *frame {
	if f, ok := ctx.Value(frameKey{e}).(*frame); ok {
		return f
	}
	return &outermost
}

// enter returns the context to store for a push, and its frame. An op's own context is unwrapped, so that ops that
// push their successors do not build an ever longer chain.
func (e *Engine) enter(ctx context.Context) (context.Context, *frame) {
	if c, ok := ctx.(*framed); ok && c.ofOp && c.engine == e {
		return c.Context, &c.frame
	}
	return ctx, e.frameOf(ctx)
}

func (e *Engine) newOpContext(r *record, w *worker, inputErr error) *framed {
	scope := r.scope.Load()
	return &framed{
		Context: r.ctx, engine: e, ofOp: true, inputErr: inputErr,
		frame: frame{scope: scope, own: scope, inside: true, worker: w, async: r.kind == kindAsync},
	}
}

// contextCache holds the contexts that a worker gave to its latest ops, so that the next op pushed with the same
// context allocates nothing. While the worker sleeps it holds them weakly, and keeps no user's context alive.
type contextCache struct {
	strong [cachedContexts]*framed
	weak   [cachedContexts]weak.Pointer[framed]
	oldest int
}

// cachedContexts covers a loop that mixes sync and async ops under two contexts.
const cachedContexts = 4

func (c *contextCache) get(r *record, w *worker) *framed {
	for _, f := range &c.strong {
		if f != nil && sameContext(f.Context, r.ctx) && f.async == (r.kind == kindAsync) {
			return f
		}
	}
	f := w.engine.newOpContext(r, w, nil)
	c.oldest = (c.oldest + 1) % cachedContexts
	c.strong[c.oldest], c.weak[c.oldest] = f, weak.Pointer[framed]{}
	return f
}

func (c *contextCache) loosen() {
	for i, f := range &c.strong {
		if f != nil && c.weak[i] == (weak.Pointer[framed]{}) {
			c.weak[i] = weak.Make(f)
		}
		c.strong[i] = nil
	}
}

func (c *contextCache) tighten() {
	for i, p := range &c.weak {
		c.strong[i] = p.Value()
	}
}

// sameContext compares the words of two interfaces. Unlike ==, it cannot panic on a type that is not comparable.
func sameContext(a, b context.Context) bool {
	return *(*[2]unsafe.Pointer)(unsafe.Pointer(&a)) == *(*[2]unsafe.Pointer)(unsafe.Pointer(&b))
}
