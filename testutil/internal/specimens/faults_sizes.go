package specimens

import (
	"bytes"
	"context"
	"slices"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// sizeFaults need a message of a certain length, or at a certain address.
var sizeFaults = []fault{{
	name: "threshold-differs-by-one", base: inMemory,
	text: "The sender announces messages over 8 KiB and the receiver expects that from 8 KiB on, so one of exactly " +
		"that length fails, although any length is allowed.",
	patch: func(e *end) {
		announcingFrom := func(threshold int) func(messages) messages {
			return func(ms messages) (framed messages) {
				for _, m := range ms {
					if len(m.Data) >= threshold {
						framed = append(framed, backend.Message{Peer: m.Peer, Data: make([]byte, 8)})
					}
					framed = append(framed, m)
				}
				return framed
			}
		}
		e.rewrite(announcingFrom(8*kiB+1), announcingFrom(8*kiB))
	},
}, {
	name: "header-crowds-out-tail", base: inMemory,
	text: "A message of up to 4 KiB shares a 4 KiB slot with its 8-byte header and may lose its tail, " +
		"although every receive must be filled.",
	patch: moving(func(n int) int {
		if n <= 4*kiB {
			return min(n, 4*kiB-8)
		}
		return n
	}),
}, {
	name: "short-frame-length-wraps", base: overTCP,
	text: "Messages of up to 64 KiB have a 16-bit length, so one of exactly 64 KiB arrives empty, " +
		"although every receive must be filled.",
	patch: moving(func(n int) int {
		if n <= 64*kiB {
			return int(uint16(n))
		}
		return n
	}),
}, {
	name: "last-byte-after-chunks-lost", base: overTCP,
	text: "The loop over 128 KiB chunks stops one byte early, so a last chunk of one byte is lost, " +
		"although every receive must be filled.",
	patch: moving(func(n int) int {
		if n > 128*kiB && n%(128*kiB) == 1 {
			return n - 1
		}
		return n
	}),
}, {
	name: "last-full-chunk-lost", base: inMemory,
	text: "The last of several 1 MiB chunks takes the remainder as its length, so a full one is lost, " +
		"although every receive must be filled.",
	patch: moving(func(n int) int {
		if n > miB && n%miB == 0 {
			return n - miB
		}
		return n
	}),
}, {
	name: "empty-send-skipped", base: inMemory,
	text: "An empty send is skipped while its receive still takes a message, although a message's length may be zero.",
	patch: func(e *end) {
		e.rewrite(func(sends messages) messages { return slices.DeleteFunc(sends, isEmpty) }, unchanged)
	},
}, {
	name: "unaligned-head-skipped", base: inMemory,
	text: "The word-wise copy for receives of 1 KiB or more skips the bytes before the first aligned address, " +
		"although every receive must be filled.",
	patch: aroundExchange(func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		for _, m := range recvs {
			if len(m.Data) >= kiB {
				head := m.Data[:-address(m.Data)%4]
				defer copy(head, bytes.Clone(head)) // Putting the old bytes back is the same as never writing them.
			}
		}
		return next(ctx, sends, recvs)
	}),
}, {
	name: "natives-hide-exchange-deadlock", base: inMemoryNative,
	text: "Exchange finishes its sends before it starts to receive, which the native collectives never show, " +
		"although all messages of a call must make progress together.",
	patch: aroundExchange(func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
		if err := next(ctx, sends, nil); err != nil {
			return err
		}
		return next(ctx, nil, recvs)
	}),
}, {
	name: "large-allreduce-drops-remainder", base: inMemoryNative,
	text: "From 1 MiB on, AllReduce deals out equal parts and never reduces the remainder, " +
		"although all ranks must get identical results.",
	patch: func(e *end) {
		next := e.allReduce
		e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
			n := src.Len()
			if len(src.Bytes()) >= miB {
				n -= n % e.Size()
			}
			return next(ctx, dst.Slice(0, n), src.Slice(0, n), op)
		}
	},
}, {
	name: "huge-broadcast-truncated", base: overTCPNative,
	text: "Broadcast moves only what fits its 32 MiB staging buffer, although it must copy all of the root's buf.",
	patch: func(e *end) {
		next := e.broadcast
		e.broadcast = func(ctx context.Context, buf tensor.Buffer, root int) error {
			return next(ctx, buf.Slice(0, min(buf.Len(), 32*miB/buf.DType().Size())), root)
		}
	},
}}

// moving has both ends move only the first length(n) bytes of a message of n, so the lane itself stays in step.
func moving(length func(n int) int) patch {
	shorten := func(ms messages) messages {
		for i, m := range ms {
			ms[i].Data = m.Data[:length(len(m.Data))]
		}
		return ms
	}
	return func(e *end) { e.rewrite(shorten, shorten) }
}

func isEmpty(m backend.Message) bool { return len(m.Data) == 0 }

func address(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }
