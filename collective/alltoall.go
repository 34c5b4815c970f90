package collective

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// AllToAll sends the r-th part of src to rank r, and fills the r-th part of dst from rank r. The counts give the
// lengths of the parts in elements, and nil means equal ones. If dst overlaps src, src is copied first.
func (g *Group) AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	return g.do(ctx, "Group.AllToAll", summarize(kindAllToAll, src, 0), func() error { return g.allToAll(ctx, dst, src, dstCounts, srcCounts) })
}

func (g *Group) allToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	h := new(header)
	h.describe(kindAllToAll, dst, src, Sum)
	dstCounts, dstOK := orEqual(dstCounts, g.dstCounts, h.dst)
	srcCounts, srcOK := orEqual(srcCounts, g.srcCounts, h.src)
	if !dstOK || !srcOK {
		h.fault = cmp.Or(h.fault, faultCounts)
	}
	if h.fault != 0 {
		return g.agree(ctx, h, nil)
	}
	if dst.OnDevice() || src.OnDevice() {
		return g.callFromDevice(ctx, &deviceCall{header: *h, dst: dst, src: src, dstCounts: dstCounts, srcCounts: srcCounts})
	}
	dstParts, srcParts := g.dstParts.set(dstCounts, h.dtype), g.srcParts.set(srcCounts, h.dtype)
	if err := g.agreeOnCounts(ctx, h, dstCounts, srcCounts, func(r int) []byte { return srcParts.of(src.Bytes(), r) }); err != nil {
		return err
	}
	if g.anyOnDevice {
		return g.finishWithDevices(ctx, &deviceCall{header: *h, dst: dst, src: src, dstCounts: dstCounts, srcCounts: srcCounts})
	}

	if kernel.Overlap(dst.Bytes(), src.Bytes()) {
		src = clone(src)
	}
	if b, ok := g.onHost.(backend.AllToAller); ok && g.size > 1 {
		err := b.AllToAll(ctx, nativeBuffer(dst), nativeBuffer(src), nativeCounts(dstCounts, h.dtype), nativeCounts(srcCounts, h.dtype))
		if handled(err) {
			return err
		}
	}
	return g.finishAllToAll(ctx, dst.Bytes(), src.Bytes(), dstParts, srcParts)
}

// balanceBytes is the start of the payload of AllToAll. In a direct group, a short part follows.
const balanceBytes = 8

// comesWithHeader gives the same answer to the sender and the receiver of a part, once they agree on its length.
func (g *Group) comesWithHeader(part []byte) bool {
	return g.direct && balanceBytes+len(part) <= g.payloadBytes()
}

// agreeOnCounts is agree that also checks that each rank expects what it is sent. Each count enters the ranks' total once
// from its sender and once, negated, from its receiver, so one number from each rank checks all n² of them.
func (g *Group) agreeOnCounts(ctx context.Context, h *header, dstCounts, srcCounts []int, partFor func(rank int) []byte) error {
	var balance uint64
	for r := range g.size {
		balance += scramble(g.rank, r, srcCounts[r]) - scramble(r, g.rank, dstCounts[r])
	}
	var payload [balanceBytes]byte
	binary.LittleEndian.PutUint64(payload[:], balance)
	common := g.announce(h, payload[:])
	err := g.tradeHeaders(ctx, func(r int) []byte {
		if !g.comesWithHeader(partFor(r)) {
			return common
		}
		message := g.block(g.scratch(len(g.headers)), g.blockBytes, r)[:0]
		return append(append(message, common...), partFor(r)...)
	})
	if err != nil {
		return err
	}

	balance = 0
	for r := range g.size {
		balance += binary.LittleEndian.Uint64(g.payload(r))
	}
	if balance != 0 {
		return g.findWrongCount(ctx, dstCounts, srcCounts)
	}
	return nil
}

// finishAllToAll takes the parts that have come with the headers, and exchanges the others.
func (g *Group) finishAllToAll(ctx context.Context, dst, src []byte, dstParts, srcParts parts) error {
	if g.comesWithHeader(dstParts.of(dst, g.rank)) {
		copy(dstParts.of(dst, g.rank), srcParts.of(src, g.rank))
	}
	for r := range g.size {
		if r != g.rank && g.comesWithHeader(dstParts.of(dst, r)) {
			copy(dstParts.of(dst, r), g.payload(r)[balanceBytes:])
		}
	}
	left := func(part []byte) []byte {
		if g.comesWithHeader(part) {
			return nil
		}
		return part
	}
	return g.exchangeWithAll(ctx,
		func(r int) []byte { return left(dstParts.of(dst, r)) },
		func(r int) []byte { return left(srcParts.of(src, r)) })
}

// orEqual returns counts, or equal ones in the memory of scratch if that is nil. scratch has one count for each rank.
func orEqual(counts, scratch []int, total int) (_ []int, ok bool) {
	if counts == nil {
		counts = scratch
		each := total / len(scratch)
		for r := range counts {
			counts[r] = each
		}
	}
	return counts, len(counts) == len(scratch) && addsUp(counts, total)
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
	err := g.exchangeWithAll(ctx,
		func(r int) []byte { return tensor.BufferOf(offered[r : r+1]).Bytes() },
		func(r int) []byte { return tensor.BufferOf(sent[r : r+1]).Bytes() })
	if err != nil {
		return err
	}
	var found wrongCount
	for r, n := range slices.Backward(offered) {
		if int(n) != dstCounts[r] {
			found = wrongCount{Sender: int64(r), Sent: n, Expected: int64(dstCounts[r])}
		}
	}
	if err := g.agree(ctx, &header{kind: kindAllToAll}, encodePayload(found)); err != nil {
		return err
	}
	for r := range g.size {
		if f := decodePayload[wrongCount](g.payload(r)); f.Sent != f.Expected {
			return mismatch("AllToAll: rank %d sends %d elements to rank %d, which expects %d", f.Sender, f.Sent, r, f.Expected)
		}
	}
	return mismatch("AllToAll: the ranks' counts do not fit")
}
