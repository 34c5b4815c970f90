package engine

import (
	"context"

	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/sched/fanout"
)

// frame is what a context tells an engine about its caller. It never changes, since a context may outlive its op.
type frame struct {
	scope    *scopes.Scope // counts the ops pushed with the context
	recorder *recorder     // keeps them instead, unless its Record has returned
	inside   bool          // the context is, or derives from, that of an op or a Do
	opScope  *scopes.Scope // counts that op
	worker   *worker       // runs that op, or the op around that Do
	async    bool          // the worker is held only until Async returns
}

var outermost frame

type frameKey struct{ engine *Engine }

// framed is a context with a frame: that of an op, or of a scope.
//
// They never pile up, or each call of Err would take as long as ops and scopes are deep. A scope's context takes the place
// of a framed parent, and an op's is taken off again by a push. So an op's wraps at most a scope's, and that the user's.
type framed struct {
	context.Context
	frame
	engine *Engine
	// ofOp says that this is an op's context, or takes the place of one, and so answers for the op.
	ofOp      bool
	ofScope   bool
	inputErr  error
	deviceLog *devicework.Log // of that op, if it is traced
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
	case devicework.Key:
		if c.deviceLog != nil {
			return *c.deviceLog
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

// enter returns the context to store for a push, and its frame.
func (e *Engine) enter(ctx context.Context) (context.Context, *frame) {
	if c, ok := ctx.(*framed); ok && c.engine == e {
		if c.ofScope {
			return c, &c.frame
		}
		return c.Context, &c.frame
	}
	return ctx, e.frameOf(ctx)
}

func (e *Engine) newOpContext(t *task, w *worker, inputErr error) *framed {
	scope := t.scope()
	return &framed{
		Context: t.context(), engine: e, ofOp: true, inputErr: inputErr, deviceLog: t.deviceLog(),
		frame: frame{scope: scope, opScope: scope, inside: true, worker: w, async: t.op.kind == kindAsync},
	}
}

// newScopeContext returns a context like ctx, whose ops belong to a new scope inside that of ctx.
func (e *Engine) newScopeContext(ctx context.Context) *framed {
	c := &framed{Context: ctx, engine: e, frame: *e.frameOf(ctx), ofScope: true}
	c.scope = scopes.New(c.scope)
	for {
		parent, ok := c.Context.(*framed)
		if !ok || parent.engine != e {
			return c
		}
		if !c.ofOp {
			c.ofOp, c.inputErr, c.deviceLog = parent.ofOp, parent.inputErr, parent.deviceLog
		}
		c.Context = parent.Context
	}
}
