package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/tensor"
)

const (
	// smallBytes bounds the data of all ranks together for which saving rounds matters more than saving bytes.
	smallBytes = 64 << 10
	// scratchBytes bounds the memory that a reduction takes, in groups of up to 1024 ranks.
	scratchBytes = 4 << 20
	// A piece is large enough to hide the cost of a round, and small enough to be added while it is in cache.
	minPieceBytes, maxPieceBytes = 4 << 10, 256 << 10
)

// AllReduce combines the ranks' src element by element, and leaves the result in every rank's dst, which may be src.
// It fails with [ErrMismatch] if the dtype has no arithmetic.
func (g *Group) AllReduce(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error {
	return g.do(ctx, "Group.AllReduce", summarize(kindAllReduce, src, int(op)), func() error { return g.allReduce(ctx, dst, src, op) })
}

func (g *Group) allReduce(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error {
	h := new(header)
	h.describe(kindAllReduce, dst, src, op)
	if dst.OnDevice() || src.OnDevice() {
		return g.callFromDevice(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	if kernel.Shifted(dst.Bytes(), src.Bytes()) {
		src = clone(src)
	}
	size := len(src.Bytes())
	if err := g.agree(ctx, h, src.Bytes()); err != nil {
		return err
	}
	if g.anyOnDevice {
		return g.finishWithDevices(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	if g.size == 1 || size == 0 {
		copy(dst.Bytes(), src.Bytes())
		return nil
	}
	if g.direct && size <= g.payloadBytes() {
		return g.reduceSmall(ctx, h, dst.Bytes(), src.Bytes(), 0)
	}
	if b, ok := g.onHost.(backend.AllReducer); ok && mayUseNative(ctx, b) {
		if err := b.AllReduce(ctx, dst, src, op); handled(err) {
			return err
		}
	}
	if size <= g.payloadBytes() || size*g.size <= smallBytes {
		return g.reduceSmall(ctx, h, dst.Bytes(), src.Bytes(), 0)
	}
	p := g.srcParts.set(evenCounts(g.srcCounts, h.src, g.size), h.dtype)
	return g.allReduceLarge(ctx, h, dst.Bytes(), src.Bytes(), p)
}

// mayUseNative is false if the caller needs a sum in rank order, and the back end is not one of ours that promises it.
func mayUseNative(ctx context.Context, b backend.AllReducer) bool {
	_, promises := b.(interface{ AddsInRankOrder() })
	return promises || ctx.Value(ctxkey.RankOrder{}) == nil
}

// ReduceScatter combines the ranks' src as AllReduce does, and gives each rank one part of the result, in rank order.
// The length of dst is that of this rank's part. Parts may differ and be empty, and add up to the length of src.
// In place, dst is this rank's part of src.
func (g *Group) ReduceScatter(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error {
	s := summarize(kindReduceScatter, src, int(op))
	return g.do(ctx, "Group.ReduceScatter", s, func() error { return g.reduceScatter(ctx, dst, src, op) })
}

func (g *Group) reduceScatter(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error {
	h := new(header)
	h.describe(kindReduceScatter, dst, src, op)
	if dst.OnDevice() || src.OnDevice() {
		return g.callFromDevice(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	if err := g.agree(ctx, h, src.Bytes()); err != nil {
		return err
	}
	if g.anyOnDevice {
		return g.finishWithDevices(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	counts, err := g.counts(func(h header) int { return h.dst }, h.src)
	if err != nil || h.src == 0 {
		return err
	}
	p := g.srcParts.set(counts, h.dtype)
	b, hasNative := g.onHost.(backend.ReduceScatterer)
	out := dst
	if kernel.Overlap(dst.Bytes(), src.Bytes()) && (hasNative || !kernel.Same(dst.Bytes(), p.of(src.Bytes(), g.rank))) {
		out = tensor.NewBuffer(h.dtype, h.dst)
		defer copy(dst.Bytes(), out.Bytes())
	}
	if hasNative && g.size > 1 {
		if err := b.ReduceScatter(ctx, out, src, nativeCounts(counts, h.dtype), op); handled(err) {
			return err
		}
	}
	if size := len(src.Bytes()); size <= g.payloadBytes() || size*g.size <= smallBytes {
		return g.reduceSmall(ctx, h, out.Bytes(), src.Bytes(), p[g.rank])
	}
	return g.reduceScatterLarge(ctx, h, out.Bytes(), src.Bytes(), p)
}

// reduceSmall gives every rank all the data, and reduces the bytes from offset on into dst.
func (g *Group) reduceSmall(ctx context.Context, h *header, dst, src []byte, offset int) error {
	table, blockBytes := g.headers, g.blockBytes
	if len(src) <= g.payloadBytes() {
		offset += headerBytes
	} else {
		table, blockBytes = g.scratch(len(src)*g.size), len(src)
		copy(table, src)
		if err := g.gather(ctx, table, blockBytes); err != nil {
			return err
		}
	}
	for r := range g.operands {
		g.operands[r] = g.block(table, blockBytes, r)[offset:][:len(dst)]
	}
	g.reduce(h, dst)
	return nil
}

// reduceScatterLarge has each rank reduce its own part into mine, piece by piece.
func (g *Group) reduceScatterLarge(ctx context.Context, h *header, mine, src []byte, p parts) error {
	size := g.pieceBytes(p)
	table := g.scratch(size * g.size)
	for i, longest := 0, p.longest(); i*size < longest; i++ {
		out := piece(mine, i, size)
		err := g.exchangeWithOthers(ctx,
			func(r int) []byte { return g.block(table, size, r)[:len(out)] },
			func(r int) []byte { return piece(p.of(src, r), i, size) })
		if err != nil {
			return err
		}
		g.reducePiece(h, out, piece(p.of(src, g.rank), i, size), table)
	}
	return nil
}

// allReduceLarge is reduceScatterLarge in which each round also spreads the pieces that the round before has reduced.
// Every byte then travels once to its owner and once from it.
func (g *Group) allReduceLarge(ctx context.Context, h *header, dst, src []byte, p parts) error {
	size := g.pieceBytes(p)
	table, mine := g.scratch(size*g.size), p.of(dst, g.rank)
	for i, longest := 0, p.longest(); (i-1)*size < longest; i++ {
		out := piece(mine, i, size)
		for distance := 1; distance < g.size; distance++ {
			to, from := g.neighbour(distance), g.neighbour(-distance)
			g.send(to, piece(p.of(src, to), i, size))
			g.recv(from, g.block(table, size, from)[:len(out)])
			g.send(to, piece(mine, i-1, size))
			g.recv(from, piece(p.of(dst, from), i-1, size))
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
		g.reducePiece(h, out, piece(p.of(src, g.rank), i, size), table)
	}
	return nil
}

// pieceBytes is how much of each part a large reduction takes at a time.
func (g *Group) pieceBytes(p parts) int {
	return min(max(scratchBytes/g.size&^(minPieceBytes-1), minPieceBytes), maxPieceBytes, p.longest())
}

// reducePiece combines this rank's own piece with those of the others, of which table has a block for each rank.
func (g *Group) reducePiece(h *header, dst, own, table []byte) {
	for r := range g.operands {
		g.operands[r] = g.block(table, len(table)/g.size, r)[:len(dst)]
	}
	g.operands[g.rank] = own
	g.reduce(h, dst)
	g.operands[g.rank] = nil // or the group would keep the caller's memory alive
}

// reduce combines the operands into dst.
func (g *Group) reduce(h *header, dst []byte) {
	kernel.Reduce(h.dtype, kernel.Op(h.op), [][]byte{dst}, g.operands)
}
