package specimens

import (
	"cmp"
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// contextFaults give a context too much power, or too little.
var contextFaults = []fault{{
	name: "open-context-bounds-life", base: overTCP,
	text: "The group is closed when the context of Open ends, although that bounds the start and not the group's life.",
	start: func(ctx context.Context, job backend.Job, open backend.Factory) (backend.Backend, error) {
		b, err := open(ctx, job)
		if err == nil {
			closeWith(ctx, b)
		}
		return b, err
	},
}, {
	name: "split-context-bounds-life", base: inMemory,
	text: "A split is closed when the context of Split ends, although only Abort, Close or a loss may end a group.",
	patch: func(e *end) {
		e.adopt = func(ctx context.Context, child *end) { closeWith(ctx, child) }
	},
}, {
	name: "open-ignores-context", base: overTCP,
	text: "Open waits for an absent rank after its context has ended, although that context bounds the start.",
	start: func(ctx context.Context, job backend.Job, open backend.Factory) (backend.Backend, error) {
		return open(context.WithoutCancel(ctx), job)
	},
}, {
	name: "split-ignores-context", base: inMemory,
	text: "Split waits for a late rank after its context has ended, although a call whose context ends must fail.",
	patch: func(e *end) {
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			return e.transport.Split(context.WithoutCancel(ctx), ranks)
		}
	},
}, {
	name: "deadline-hides-cancel", base: overTCP,
	text: "Exchange watches only the deadline of a context that has one, although it must also fail on a cancel.",
	patch: aroundExchange(func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline)
			defer cancel()
		}
		return next(ctx, sends, recvs)
	}),
}, {
	name: "deadline-outlives-call", base: overTCP,
	text: "A call's deadline stays on the sockets and fails later calls that have none, " +
		"although only a call's own context may end it.",
	patch: func(e *end) {
		var last atomic.Pointer[time.Time]
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			if deadline, ok := ctx.Deadline(); ok {
				last.Store(&deadline)
			} else if stale := last.Load(); stale != nil {
				var cancel context.CancelFunc
				ctx, cancel = context.WithDeadlineCause(ctx, *stale, os.ErrDeadlineExceeded)
				defer cancel()
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "blocked-send-ignores-context", base: inMemory,
	text: "Only receives watch the context, so a blocked send outlasts it, although Exchange must fail when ctx ends.",
	patch: aroundExchange(func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if len(recvs) == 0 && ctx.Err() == nil {
			ctx = context.WithoutCancel(ctx)
		}
		return next(ctx, sends, recvs)
	}),
}, {
	name: "slow-rank-taken-for-dead", base: overTCP,
	text: "PeerTimeout is used as a read deadline, which loses a live rank, " +
		"although one that is merely slow is waited for.",
	patch: func(e *end) {
		timeout := cmp.Or(e.job.PeerTimeout, backend.DefaultPeerTimeout)
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			if len(recvs) > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, timeout, backend.Lost(recvs[0].Peer, os.ErrDeadlineExceeded))
				defer cancel()
			}
			return next(ctx, sends, recvs)
		})
	},
}}

func closeWith(ctx context.Context, b backend.Backend) {
	context.AfterFunc(ctx, func() { _ = b.Close(backend.Lost(b.Rank(), context.Cause(ctx))) })
}
