package specimens

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// scaleFaults need many ranks, many messages or a long life.
var scaleFaults = []fault{{
	name: "abort-misses-ninth-rank", base: inMemory,
	text: "The ranks to tell of an abort are bits of one byte, so those from 8 on never hear, " +
		"although Abort must fail the calls on every rank.",
	patch: func(e *end) {
		if e.Rank() >= 8 {
			e.exchange = e.memory().watching(ignoringAbort)
		}
	},
}, {
	name: "broadcast-tree-lacks-round", base: inMemoryNative,
	text: "Above 8 ranks Broadcast uses a tree whose depth is rounded down, which leaves some ranks out, " +
		"although all must get the root's buf.",
	patch: func(e *end) {
		next, reached := e.broadcast, 1<<(bits.Len(uint(e.Size()))-1)
		e.broadcast = func(ctx context.Context, buf tensor.Buffer, root int) error {
			if place := (e.Rank() - root + e.Size()) % e.Size(); e.Size() > 8 && place >= reached {
				buf = tensor.NewBuffer(buf.DType(), buf.Len())
			}
			return next(ctx, buf, root)
		}
	},
}, {
	name: "sequence-number-wraps", base: inMemory,
	text: "A 16-bit sequence number is compared with an int, so a lane fails after 65536 messages, " +
		"although the k-th send must meet the k-th receive.",
	patch: func(e *end) {
		received := make([]int, e.Size())
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			for _, m := range recvs {
				if want := received[m.Peer]; int(uint16(want)) != want {
					return fmt.Errorf("message %d from rank %d has the number %d", want, m.Peer, uint16(want))
				}
				received[m.Peer]++
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "stream-offset-wraps", base: inMemory,
	text: "A lane's offset is an int32, so sends fail once it has carried 2 GiB in all, " +
		"although a lane has no such limit.",
	patch: func(e *end) {
		offsets := make([]int32, e.Size())
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			for _, m := range sends {
				if offsets[m.Peer] < 0 {
					return fmt.Errorf("the lane to rank %d is at the offset %d", m.Peer, offsets[m.Peer])
				}
				offsets[m.Peer] += int32(len(m.Data))
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "full-queue-drops-oldest", base: inMemory,
	text: "A send to a lane that holds 1024 messages overwrites the oldest, " +
		"although a send must be buffered or blocked.",
	patch: func(e *end) {
		m := e.memory()
		e.rewrite(func(sends messages) messages {
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, send := range sends {
				if lane := m.laneLocked(m.Rank(), send.Peer); len(*lane) >= maxQueued {
					*lane = (*lane)[1:]
				}
			}
			return sends
		}, unchanged)
	},
}, {
	name: "long-batch-truncated", base: overTCP,
	text: "Exchange moves only the 1024 messages each way that one vectored system call takes, " +
		"although it must move all.",
	patch: func(e *end) {
		truncate := func(ms messages) messages { return ms[:min(len(ms), 1024)] }
		e.rewrite(truncate, truncate)
	},
}, {
	name: "ring-wrap-reorders", base: inMemory,
	text: "When a call's sends straddle the end of a ring of 4096 slots, those at its start go first, " +
		"although a lane must keep its order.",
	patch: func(e *end) {
		const slots = 4096
		var used atomic.Int64
		e.rewrite(func(sends messages) messages {
			first := int(used.Add(int64(len(sends)))) - len(sends)
			if fit := slots - first%slots; fit < len(sends) {
				return slices.Concat(sends[fit:], sends[:fit])
			}
			return sends
		}, unchanged)
	},
}, {
	name: "buffered-sends-never-freed", base: inMemory,
	text: "The copy of every buffered send stays on a list that nothing empties, " +
		"although Close must end a rank's part and free what it holds.",
	patch: func(e *end) {
		e.memory().buffer = func(data []byte) []byte { return leak(bytes.Clone(data)) }
	},
}, {
	name: "group-ids-run-out", base: inMemory,
	text: "The ids of closed splits are never reused, so Split fails after 1024 calls, " +
		"although Close must free what a group holds.",
	patch: func(e *end) {
		ids := 1024
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			if ids == 0 {
				return nil, errors.New("out of group ids")
			}
			ids--
			return e.transport.Split(ctx, ranks)
		}
	},
}}

// leaked holds the memory that has been leaked.
var leaked struct {
	sync.Mutex
	buffers [][]byte
	bytes   int
}

// leak keeps data alive for ever. It stops at 256 MiB, so that a long test does not take its machine down.
func leak(data []byte) []byte {
	leaked.Lock()
	defer leaked.Unlock()
	if leaked.bytes < 256*miB {
		leaked.buffers = append(leaked.buffers, data)
		leaked.bytes += cap(data) + int(unsafe.Sizeof(data))
	}
	return data
}
