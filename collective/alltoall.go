package collective

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// AllToAll sends the r-th part of src to rank r, and fills the r-th part of dst from rank r. The counts give the
// lengths of the parts in elements, and nil means equal ones. If dst overlaps src, src is copied first.
func (g *Group) AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	return g.do(ctx, "Group.AllToAll", func() error {
		h := describe(kindAllToAll, dst, src, Sum)
		dstCounts, dstOK := g.orEqual(dstCounts, h.dst)
		srcCounts, srcOK := g.orEqual(srcCounts, h.src)
		// Each count enters the ranks' total once from its sender and once, negated, from its receiver, so one number
		// from each rank checks all n² of them.
		var balance uint64
		if dstOK && srcOK {
			for r := range g.size {
				balance += scramble(g.rank, r, srcCounts[r]) - scramble(r, g.rank, dstCounts[r])
			}
		} else {
			h.fault = cmp.Or(h.fault, faultCounts)
		}
		if err := g.agree(ctx, h, binary.LittleEndian.AppendUint64(nil, balance)); err != nil {
			return err
		}
		balance = 0
		for r := range g.size {
			balance += binary.LittleEndian.Uint64(g.payload(r))
		}
		if balance != 0 {
			return g.findWrongCount(ctx, dstCounts, srcCounts)
		}

		if kernel.Overlap(dst.Bytes(), src.Bytes()) {
			src = clone(src)
		}
		if b, ok := g.backend.(backend.AllToAller); ok && g.size > 1 {
			err := b.AllToAll(ctx, nativeBuffer(dst), nativeBuffer(src), nativeCounts(dstCounts, h.dtype), nativeCounts(srcCounts, h.dtype))
			if native(err) {
				return err
			}
		}
		return g.transpose(ctx, dst.Bytes(), src.Bytes(), partsOf(dstCounts, h.dtype), partsOf(srcCounts, h.dtype))
	})
}

func (g *Group) transpose(ctx context.Context, dst, src []byte, in, out parts) error {
	copy(in.of(dst, g.rank), out.of(src, g.rank))
	return g.exchangeWithAll(ctx, func(r int) []byte { return out.of(src, r) }, func(r int) []byte { return in.of(dst, r) })
}

func (g *Group) orEqual(counts []int, total int) (_ []int, ok bool) {
	if counts == nil {
		counts = slices.Repeat([]int{total / g.size}, g.size)
	}
	return counts, len(counts) == g.size && addsUp(counts, total)
}

func scramble(from, to, count int) uint64 {
	var source rand.PCG
	source.Seed(uint64(from)<<32|uint64(to), uint64(count))
	return source.Uint64()
}

// wrongCount is what a receiver finds of the lowest sender whose count differs from its own. It is zero if none does.
type wrongCount struct{ Sender, Sent, Expected int64 }

// findWrongCount returns, on all ranks, the mismatch that the lowest receiver finds.
func (g *Group) findWrongCount(ctx context.Context, dstCounts, srcCounts []int) error {
	offered, sent := make([]int64, g.size), make([]int64, g.size)
	for r, n := range srcCounts {
		sent[r] = int64(n)
	}
	each := partsOf(evenCounts(g.size, g.size), tensor.I64)
	if err := g.transpose(ctx, tensor.BufferOf(offered).Bytes(), tensor.BufferOf(sent).Bytes(), each, each); err != nil {
		return err
	}
	var found wrongCount
	for r, n := range slices.Backward(offered) {
		if int(n) != dstCounts[r] {
			found = wrongCount{Sender: int64(r), Sent: n, Expected: int64(dstCounts[r])}
		}
	}
	if err := g.agree(ctx, header{kind: kindAllToAll}, encodePayload(found)); err != nil {
		return err
	}
	for r := range g.size {
		if f := decodePayload[wrongCount](g.payload(r)); f.Sent != f.Expected {
			return mismatch("AllToAll: rank %d sends %d elements to rank %d, which expects %d", f.Sender, f.Sent, r, f.Expected)
		}
	}
	return mismatch("AllToAll: the ranks' counts do not fit")
}
