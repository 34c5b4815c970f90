package engine

import (
	"weak"

	"github.com/varflow/varflow/internal/sched/ctxkey"
)

// contextCache holds the contexts that a worker gave to its latest ops, so that the next op pushed with the same
// context allocates nothing. While the worker sleeps it holds them weakly, and keeps no user's context alive.
type contextCache struct {
	strong [cachedContexts]*framed
	weak   [cachedContexts]weak.Pointer[framed]
	oldest int
}

// cachedContexts covers a loop that mixes sync and async ops under four contexts, as an elastic training step does.
const cachedContexts = 8

func (c *contextCache) get(t *task, w *worker) *framed {
	pushedWith, async, deviceLog := t.context(), t.op.kind == kindAsync, t.deviceLog()
	for _, f := range &c.strong {
		if f != nil && ctxkey.Same(f.Context, pushedWith) && f.async == async && f.deviceLog == deviceLog {
			return f
		}
	}
	f := w.engine.newOpContext(t, w, nil)
	c.strong[c.oldest], c.weak[c.oldest] = f, weak.Pointer[framed]{}
	c.oldest = (c.oldest + 1) % cachedContexts
	return f
}

func (c *contextCache) holdWeakly() {
	for i, f := range &c.strong {
		if f != nil && c.weak[i] == (weak.Pointer[framed]{}) {
			c.weak[i] = weak.Make(f)
		}
		c.strong[i] = nil
	}
}

func (c *contextCache) holdStrongly() {
	for i, p := range &c.weak {
		c.strong[i] = p.Value()
	}
}
