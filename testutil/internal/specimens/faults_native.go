package specimens

import (
	"cmp"
	"context"
	"errors"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// nativeFaults are native collectives that give the right results, but break the rules for failures or for buffers.
var nativeFaults = []fault{{
	name: "allreduce-ignores-context", base: overTCPNative,
	text: "AllReduce calls a library that takes no context, although a native call must fail when ctx ends.",
	patch: aroundNative(inAllReduce, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return next(context.WithoutCancel(ctx), sends, recvs)
	}),
}, {
	name: "broadcast-misses-abort", base: inMemoryNative,
	text:  "Broadcast waits without watching for an abort, which must fail the waiting calls on every rank.",
	patch: nativeWatching(inBroadcast, ignoringAbort),
}, {
	name: "allgather-misses-lost-rank", base: inMemoryNative,
	text:  "AllGather goes on waiting for a rank that has closed, although a call that needs a lost rank must fail.",
	patch: nativeWatching(inAllGather, func(m *memory, _ int) error { return anyObstacle(m, m.Rank()) }),
}, {
	name: "reducescatter-misses-own-close", base: inMemoryNative,
	text: "A ReduceScatter that is waiting outlives its own rank's Close, which must fail that rank's waiting calls.",
	patch: nativeWatching(inReduceScatter, func(m *memory, peer int) error {
		if peer == m.Rank() {
			return anyObstacle(m, peer) // Only a call that is starting asks about its own rank.
		}
		return cmp.Or(m.aborted, m.closed[peer])
	}),
}, {
	name: "alltoall-abandons-transfer", base: inMemoryNative,
	text: "A canceled AllToAll returns while its transfer goes on, " +
		"although nobody may touch the buffers of a call that has returned.",
	patch: aroundNative(inAllToAll, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		return inBackground(ctx, func(ctx context.Context) error { return next(ctx, sends, recvs) })
	}),
}, {
	name: "allreduce-copies-back-late", base: overTCPNative,
	text: "AllReduce's worker copies its staging buffer to dst whenever it ends, even after a canceled call has " +
		"returned, when nobody may touch dst.",
	patch: func(e *end) {
		next := e.allReduce
		e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
			staged := tensor.NewBuffer(src.DType(), src.Len())
			copy(staged.Bytes(), src.Bytes())
			return inBackground(ctx, func(ctx context.Context) error {
				defer copy(dst.Bytes(), staged.Bytes())
				return next(ctx, staged, staged, op)
			})
		}
	},
}, {
	name: "allgather-writes-past-end", base: inMemoryNative,
	text: "AllGather stores whole words, and so clears up to 7 bytes after buf, " +
		"although it is to fill in only the other ranks' parts.",
	patch: func(e *end) {
		next := e.allGather
		e.allGather = func(ctx context.Context, buf tensor.Buffer, counts []int) error {
			err := next(ctx, buf, counts)
			// Go rounds allocations of 16 bytes or more up to whole words, so this stays inside the caller's own.
			if data := buf.Bytes(); err == nil && len(data) >= 16 {
				padding := -(address(data) + uintptr(len(data))) % 8
				clear(unsafe.Slice(&data[0], len(data)+int(padding))[len(data):])
			}
			return err
		}
	},
}, {
	name: "broadcast-hides-lost-rank", base: overTCPNative,
	text: "Broadcast takes a lost rank for the end of the stream and succeeds with no data, " +
		"although a call that needs a lost rank must fail.",
	patch: aroundNative(inBroadcast, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if err := next(ctx, sends, recvs); !backend.BlameOf(err).Lost {
			return err
		}
		return nil
	}),
}, {
	name: "allreduce-declines-alone", base: inMemoryNative,
	text: "AllReduce declines a call that is in place on this rank, whatever the others do, " +
		"although ErrUnsupported must be returned on every rank.",
	patch: func(e *end) {
		next := e.allReduce
		e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
			if kernel.Same(dst.Bytes(), src.Bytes()) {
				return errors.ErrUnsupported
			}
			return next(ctx, dst, src, op)
		}
	},
}, {
	name: "reducescatter-flattens-errors", base: overTCPNative,
	text: "ReduceScatter keeps only the text of an error, although it must fail with the cause of an abort or a Close.",
	patch: aroundNative(inReduceScatter, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if err := next(ctx, sends, recvs); err != nil {
			return errors.New("reduce-scatter: " + err.Error())
		}
		return nil
	}),
}}

func aroundNative(call nativeCall, w wrapper) patch { return func(e *end) { wrap(&e.via[call], w) } }

func nativeWatching(call nativeCall, obstacle obstacleFunc) patch {
	return func(e *end) { e.via[call] = e.memory().watching(obstacle) }
}

func ignoringAbort(m *memory, peer int) error { return cmp.Or(m.closed[m.Rank()], m.closed[peer]) }

// inBackground is the tempting way to make work cancelable: it stops waiting when ctx ends, and leaves work running.
func inBackground(ctx context.Context, work func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- work(context.WithoutCancel(ctx)) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
