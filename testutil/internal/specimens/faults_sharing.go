package specimens

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// sharingFaults mix up things that must be kept apart: calls, buffers, or the messages of one call.
var sharingFaults = []fault{{
	name: "one-lock-for-both-directions", base: overTCP,
	text: "A peer's connection has one lock, so a waiting receive blocks a send to that peer, " +
		"although calls that share no lane may run at the same time.",
	patch: func(e *end) {
		locks := make([]sync.Mutex, e.Size())
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			all := slices.Concat(sends, recvs)
			for peer := range locks {
				if slices.ContainsFunc(all, func(m backend.Message) bool { return m.Peer == peer }) {
					locks[peer].Lock()
					defer locks[peer].Unlock()
				}
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "one-worker-for-all-groups", base: inMemoryNative,
	text: "A rank runs the AllReduce of a group and of its splits one at a time, which can deadlock, " +
		"although they are independent.",
	patch: func(e *end) {
		if e.depth == 0 {
			shareWorker(e, new(sync.Mutex))
		}
	},
}, {
	name: "sends-share-staging-buffer", base: unbuffered,
	text: "Short sends to all peers go through one staging buffer, " +
		"although calls that share no lane may run at the same time.",
	patch: func(e *end) {
		staging := make([]byte, 4*kiB)
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			if len(sends) == 1 && len(sends[0].Data) <= len(staging) {
				sends = messages{{Peer: sends[0].Peer, Data: staging[:copy(staging, sends[0].Data)]}}
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "medium-send-keeps-buffer", base: inMemory,
	text: "A send of 16 to 64 KiB is queued without a copy and read later, " +
		"although nobody may touch Data once Exchange has returned.",
	patch: func(e *end) {
		e.memory().buffer = func(data []byte) []byte {
			if len(data) >= 16*kiB {
				return data
			}
			return bytes.Clone(data)
		}
	},
}, {
	name: "reducescatter-accumulates-in-src", base: inMemoryNative,
	text: "ReduceScatter builds its result in this rank's part of src, although a call must not change what it sends.",
	patch: func(e *end) {
		next := e.reduceScatter
		e.reduceScatter = func(ctx context.Context, dst, src tensor.Buffer, counts []int, op backend.ReduceOp) error {
			err := next(ctx, dst, src, counts, op)
			if err == nil {
				copy(cut(src, counts)[e.Rank()], dst.Bytes())
			}
			return err
		}
	},
}, {
	name: "unstable-sort-by-peer", base: overTCP,
	text: "Sends are grouped by peer with a sort that is stable only up to 12 messages, " +
		"although a lane must keep its order.",
	patch: func(e *end) {
		e.rewrite(func(sends messages) messages {
			slices.SortFunc(sends, func(a, b backend.Message) int { return a.Peer - b.Peer })
			return sends
		}, unchanged)
	},
}, {
	name: "alltoall-skips-one-way-peers", base: inMemoryNative,
	text: "AllToAll neither sends to nor receives from a peer for which it has nothing, " +
		"although parts may be uneven or empty.",
	patch: aroundNative(inAllToAll, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		var keptSends, keptRecvs messages
		for i, send := range sends {
			if !isEmpty(send) {
				keptSends, keptRecvs = append(keptSends, send), append(keptRecvs, recvs[i])
			}
		}
		return next(ctx, keptSends, keptRecvs)
	}),
}}

// shareWorker makes the AllReduce of e, and of all that is split from it, hold worker.
func shareWorker(e *end, worker *sync.Mutex) {
	next := e.allReduce
	e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
		worker.Lock()
		defer worker.Unlock()
		return next(ctx, dst, src, op)
	}
	e.adopt = func(_ context.Context, child *end) { shareWorker(child, worker) }
}
