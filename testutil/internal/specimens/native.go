package specimens

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// nativeCall names a native collective.
type nativeCall int

const (
	inAllReduce nativeCall = iota
	inBroadcast
	inAllGather
	inReduceScatter
	inAllToAll
	nativeCalls
)

// nativeHooks are the hooks of the native collectives.
type nativeHooks struct {
	// via moves each collective's bytes. It bypasses end.exchange, as a vendor's library bypasses the plugin's own code.
	via [nativeCalls]exchangeFunc
	// reduce combines operands, which are in rank order, into dst, which may be one of them. It may reorder the slice.
	reduce func(dtype tensor.DType, op backend.ReduceOp, dst []byte, operands [][]byte)

	allReduce     func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error
	broadcast     func(ctx context.Context, buf tensor.Buffer, root int) error
	allGather     func(ctx context.Context, buf tensor.Buffer, counts []int) error
	reduceScatter func(ctx context.Context, dst, src tensor.Buffer, counts []int, op backend.ReduceOp) error
}

func (e *end) setNativeHooks() {
	for call := range e.via {
		e.via[call] = e.transport.Exchange
	}
	e.reduce = func(dtype tensor.DType, op backend.ReduceOp, dst []byte, operands [][]byte) {
		kernel.Reduce(dtype, kernel.Op(op), [][]byte{dst}, operands)
	}
	e.allReduce = func(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
		counts := make([]int, e.Size())
		for rank := range counts {
			counts[rank] = (src.Len() + rank) / e.Size()
		}
		results := cut(dst, counts)
		if err := e.reducePart(ctx, inAllReduce, results[e.Rank()], src, counts, op); err != nil {
			return err
		}
		return e.trade(ctx, inAllReduce, results, e.toAll(results[e.Rank()]))
	}
	e.broadcast = func(ctx context.Context, buf tensor.Buffer, root int) error {
		if e.Rank() == root {
			return e.trade(ctx, inBroadcast, e.toAll(nil), e.toAll(buf.Bytes()))
		}
		dst := e.toAll(nil)
		dst[root] = buf.Bytes()
		return e.trade(ctx, inBroadcast, dst, e.toAll(nil))
	}
	e.allGather = func(ctx context.Context, buf tensor.Buffer, counts []int) error {
		parts := cut(buf, counts)
		return e.trade(ctx, inAllGather, parts, e.toAll(parts[e.Rank()]))
	}
	e.reduceScatter = func(ctx context.Context, dst, src tensor.Buffer, counts []int, op backend.ReduceOp) error {
		return e.reducePart(ctx, inReduceScatter, dst.Bytes(), src, counts, op)
	}
}

// trade sends src[r] to each other rank r, and fills dst[r] from it. Empty parts travel too, so that every rank notices
// a lost one for itself.
func (e *end) trade(ctx context.Context, call nativeCall, dst, src [][]byte) error {
	var sends, recvs messages
	for rank := range e.Size() {
		if rank != e.Rank() {
			sends = append(sends, backend.Message{Peer: rank, Data: src[rank]})
			recvs = append(recvs, backend.Message{Peer: rank, Data: dst[rank]})
		}
	}
	return e.via[call](ctx, sends, recvs)
}

// reducePart combines this rank's part of every rank's src into dst.
func (e *end) reducePart(
	ctx context.Context, call nativeCall, dst []byte, src tensor.Buffer, counts []int, op backend.ReduceOp,
) error {
	parts := cut(src, counts)
	operands := slices.Clone(parts)
	for rank := range operands {
		if rank != e.Rank() {
			operands[rank] = tensor.NewBuffer(src.DType(), counts[e.Rank()]).Bytes()
		}
	}
	if err := e.trade(ctx, call, operands, parts); err != nil || len(dst) == 0 {
		return err
	}
	e.reduce(src.DType(), op, dst, operands)
	return nil
}

func (e *end) toAll(data []byte) [][]byte { return slices.Repeat([][]byte{data}, e.Size()) }

// cut divides buf into parts with these numbers of elements.
func cut(buf tensor.Buffer, counts []int) [][]byte {
	parts, rest := make([][]byte, len(counts)), buf.Bytes()
	for rank, count := range counts {
		size := count * buf.DType().Size()
		parts[rank], rest = rest[:size], rest[size:]
	}
	return parts
}

// nativeEnd is an end that offers the native collectives.
type nativeEnd struct{ *end }

func (e nativeEnd) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	return e.allReduce(ctx, dst, src, op)
}

func (e nativeEnd) Broadcast(ctx context.Context, buf tensor.Buffer, root int) error {
	return e.broadcast(ctx, buf, root)
}

func (e nativeEnd) AllGather(ctx context.Context, buf tensor.Buffer, counts []int) error {
	return e.allGather(ctx, buf, counts)
}

func (e nativeEnd) ReduceScatter(ctx context.Context, dst, src tensor.Buffer, counts []int, op backend.ReduceOp) error {
	return e.reduceScatter(ctx, dst, src, counts, op)
}

func (e nativeEnd) AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	dstParts, srcParts := cut(dst, dstCounts), cut(src, srcCounts)
	copy(dstParts[e.Rank()], srcParts[e.Rank()])
	return e.trade(ctx, inAllToAll, dstParts, srcParts)
}
