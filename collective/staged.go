package collective

import (
	"context"
	"slices"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// A staged call is a series of calls of the same kind on host memory, each with one piece of every part. Sums in rank order so
// have the bits of a call on host buffers. All ranks cut alike, from what they have agreed on. While one piece travels, the device
// copies its neighbours.

func (g *Group) callStaged(ctx context.Context, c *deviceCall) error {
	switch c.kind {
	case kindAllReduce:
		return g.allReduceStaged(ctx, c)
	case kindBroadcast:
		return g.broadcastStaged(ctx, c)
	case kindAllGather:
		return g.allGatherStaged(ctx, c)
	case kindReduceScatter:
		return g.reduceScatterStaged(ctx, c)
	default:
		return g.allToAllStaged(ctx, c)
	}
}

func (g *Group) allReduceStaged(ctx context.Context, c *deviceCall) error {
	operands := []staging.Operand{staging.Out(c.dst), staging.In(c.src)}
	if c.dst.OnDevice() && c.src.OnDevice() {
		operands = []staging.Operand{staging.Through(c.dst, c.src)}
	}
	return staging.Pieces(ctx, c.src.Len(), staging.PieceLength(c.dtype), operands, func(_, _ int, host []tensor.Buffer) error {
		return g.allReduce(ctx, host[0], host[len(host)-1], c.op)
	})
}

func (g *Group) broadcastStaged(ctx context.Context, c *deviceCall) error {
	operand := staging.Out(c.dst)
	if g.rank == c.root {
		operand = staging.In(c.src)
	}
	return staging.Pieces(ctx, c.dst.Len(), staging.PieceLength(c.dtype), []staging.Operand{operand}, func(_, _ int, host []tensor.Buffer) error {
		return g.broadcast(ctx, host[0], c.root)
	})
}

func (g *Group) allGatherStaged(ctx context.Context, c *deviceCall) error {
	cut := cutterFor(c.dtype, c.dstCounts)
	dst, src := partsOf(c.dst, c.dstCounts), []tensor.Buffer{c.src}
	return cut.rounds(ctx, slices.Max(c.dstCounts), dst, src, func(_ int, dst, src tensor.Buffer) error {
		return g.allGather(ctx, dst, src)
	})
}

func (g *Group) reduceScatterStaged(ctx context.Context, c *deviceCall) error {
	cut := cutterFor(c.dtype, c.srcCounts)
	dst, src := []tensor.Buffer{c.dst}, partsOf(c.src, c.srcCounts)
	return cut.rounds(ctx, slices.Max(c.srcCounts), dst, src, func(_ int, dst, src tensor.Buffer) error {
		return g.reduceScatter(ctx, dst, src, c.op)
	})
}

func (g *Group) allToAllStaged(ctx context.Context, c *deviceCall) error {
	// A rank knows only its own counts, and all must make as many rounds.
	longest := []int64{int64(slices.Max(c.srcCounts))}
	if err := g.allReduce(ctx, tensor.BufferOf(longest), tensor.BufferOf(longest), Max); err != nil {
		return err
	}
	cut := cutter{max(staging.PieceLength(c.dtype)/g.size, 1)}
	dst, src := partsOf(c.dst, c.dstCounts), partsOf(c.src, c.srcCounts)
	return cut.rounds(ctx, int(longest[0]), dst, src, func(round int, dst, src tensor.Buffer) error {
		return g.allToAll(ctx, dst, src, cut.counts(c.dstCounts, round), cut.counts(c.srcCounts, round))
	})
}

func partsOf(b tensor.Buffer, counts []int) []tensor.Buffer {
	parts, from := make([]tensor.Buffer, len(counts)), 0
	for r, n := range counts {
		parts[r] = b.Slice(from, from+n)
		from += n
	}
	return parts
}

// cutter cuts parts into pieces.
type cutter struct {
	length int // of a piece
}

// cutterFor shares the bytes of a round among the parts that are not empty.
func cutterFor(dtype tensor.DType, counts []int) cutter {
	filled := len(slices.DeleteFunc(slices.Clone(counts), func(n int) bool { return n == 0 }))
	return cutter{max(staging.PieceLength(dtype)/max(filled, 1), 1)}
}

func (c cutter) bounds(n, round int) (from, to int) {
	return min(round*c.length, n), min((round+1)*c.length, n)
}

// counts returns the lengths of a round's pieces.
func (c cutter) counts(whole []int, round int) []int {
	counts := make([]int, len(whole))
	for r, n := range whole {
		from, to := c.bounds(n, round)
		counts[r] = to - from
	}
	return counts
}

func (c cutter) pieces(parts []tensor.Buffer, round int) []tensor.Buffer {
	pieces := make([]tensor.Buffer, len(parts))
	for r, part := range parts {
		pieces[r] = part.Slice(c.bounds(part.Len(), round))
	}
	return pieces
}

// rounds makes as many calls as the longest part of any rank has pieces. Each gets a round's pieces, joined on the host.
func (c cutter) rounds(ctx context.Context, longest int, dst, src []tensor.Buffer, call func(round int, dst, src tensor.Buffer) error) error {
	return staging.Rounds(ctx, (longest+c.length-1)/c.length,
		func(round int) []staging.Operand {
			return []staging.Operand{staging.Out(c.pieces(dst, round)...), staging.In(c.pieces(src, round)...)}
		},
		func(round int, host []tensor.Buffer) error { return call(round, host[0], host[1]) })
}
