package specimens

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/tensor"
)

// base is the recipe for a back end.
type base struct {
	name      string
	transport backend.Factory
	native    bool // it offers all five native collectives
	patches   []patch
}

// The plain bases.
var (
	inMemory       = base{name: "memory", transport: openMemory}
	inMemoryNative = base{name: "memory-native", transport: openMemory, native: true}
	overTCP        = base{name: "loopback", transport: tcp.Open}
	overTCPNative  = base{name: "loopback-native", transport: tcp.Open, native: true}
)

// unbuffered blocks every send until it is received, even an empty one, as the contract allows.
var unbuffered = inMemory.patched("memory-unbuffered", func(e *end) { e.memory().eagerBytes = -1 })

// reversing sums float32 and float64 from the last rank to the first, which is allowed unless the job has RankOrder.
var reversing = inMemoryNative.patched("memory-reversed-sums", func(e *end) {
	next := e.reduce
	e.reduce = func(dtype tensor.DType, op backend.ReduceOp, dst []byte, operands [][]byte) {
		if !e.job.RankOrder && op == backend.Sum && (dtype == tensor.F32 || dtype == tensor.F64) {
			slices.Reverse(operands)
		}
		next(dtype, op, dst, operands)
	}
})

// choosy leaves many calls to the shared algorithms. It decides only by what all ranks have agreed on.
var choosy = inMemoryNative.patched("memory-choosy-native", func(e *end) {
	allReduce, broadcast := e.allReduce, e.broadcast
	e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
		if op == backend.Product || src.Len()%2 == 1 {
			return errors.ErrUnsupported
		}
		return allReduce(ctx, dst, src, op)
	}
	e.broadcast = func(ctx context.Context, buf tensor.Buffer, root int) error {
		if root != 0 {
			return fmt.Errorf("a broadcast from rank %d: %w", root, errors.ErrUnsupported)
		}
		return broadcast(ctx, buf, root)
	}
})

// fragmenting cuts messages at an odd length and serves the highest peer first. Only the order on a lane is promised.
var fragmenting = overTCP.patched("loopback-fragmenting", func(e *end) {
	fragment := func(whole messages) messages {
		var cut messages
		for _, m := range whole {
			for ; len(m.Data) > fragmentBytes; m.Data = m.Data[fragmentBytes:] {
				cut = append(cut, backend.Message{Peer: m.Peer, Data: m.Data[:fragmentBytes]})
			}
			cut = append(cut, m)
		}
		slices.SortStableFunc(cut, func(a, b backend.Message) int { return b.Peer - a.Peer })
		return cut
	}
	e.rewrite(fragment, fragment)
})

const fragmentBytes = 100_003

// patched returns b with one more patch.
func (b base) patched(name string, p patch) base {
	b.name, b.patches = name, append(slices.Clip(b.patches), p)
	return b
}

func (b base) open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	transport, err := b.transport(ctx, job)
	if err != nil {
		return nil, err
	}
	return b.newEnd(transport, job, 0).backend(), nil
}
