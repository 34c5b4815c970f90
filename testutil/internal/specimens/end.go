package specimens

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective/backend"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

type (
	messages     = []backend.Message
	exchangeFunc = func(ctx context.Context, sends, recvs messages) error
)

// patch changes the hooks of a new end, before anyone else has it. It is applied to every rank of every group, splits
// too, so the variables that it declares belong to one end.
type patch func(e *end)

// end is one rank of one group. Each of its methods calls a hook, which is correct until a patch replaces it.
type end struct {
	base      base
	transport backend.Backend
	job       backend.Job // with this group's Rank and Size
	depth     int         // how many splits lie between the first group and this one

	exchange exchangeFunc
	abort    func(cause error)
	close    func(cause error) error
	// split returns the transport of a new group, and adopt then sees the end that was built on it.
	split func(ctx context.Context, ranks []int) (backend.Backend, error)
	adopt func(ctx context.Context, child *end)

	nativeHooks
}

func (b base) newEnd(transport backend.Backend, job backend.Job, depth int) *end {
	job.Rank, job.Size, job.Swap = transport.Rank(), transport.Size(), nil
	e := &end{
		base: b, transport: transport, job: job, depth: depth,
		exchange: transport.Exchange, abort: transport.Abort, close: transport.Close, split: transport.Split,
		adopt: func(context.Context, *end) {},
	}
	e.setNativeHooks()
	for _, p := range b.patches {
		p(e)
	}
	return e
}

// backend returns e with the methods that its base offers.
func (e *end) backend() backend.Backend {
	if e.base.native {
		return nativeEnd{e}
	}
	return e
}

func (e *end) Rank() int { return e.job.Rank }

func (e *end) Size() int { return e.job.Size }

func (e *end) Exchange(ctx context.Context, sends, recvs messages) error {
	return e.exchange(ctx, sends, recvs)
}

func (e *end) Abort(cause error) { e.abort(cause) }

func (e *end) Close(cause error) error { return e.close(cause) }

func (e *end) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	transport, err := e.split(ctx, ranks)
	if err != nil || transport == nil {
		return nil, err
	}
	child := e.base.newEnd(transport, e.job, e.depth+1)
	e.adopt(ctx, child)
	return child.backend(), nil
}

// memory returns the transport of an end whose base is in memory.
func (e *end) memory() *memory { return e.transport.(*memory) }

// wrapper stands in for an exchange, and is given the one that it has replaced.
type wrapper func(ctx context.Context, sends, recvs messages, next exchangeFunc) error

func wrap(hook *exchangeFunc, w wrapper) {
	next := *hook
	*hook = func(ctx context.Context, sends, recvs messages) error { return w(ctx, sends, recvs, next) }
}

// aroundExchange is the patch for a wrapper of Exchange that keeps no state.
func aroundExchange(w wrapper) patch { return func(e *end) { wrap(&e.exchange, w) } }

// rewrite passes the sends and the receives of every Exchange through a function each, which may change the slice.
func (e *end) rewrite(onSends, onRecvs func(messages) messages) {
	wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		return next(ctx, onSends(slices.Clone(sends)), onRecvs(slices.Clone(recvs)))
	})
}

func unchanged(ms messages) messages { return ms }
