package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// AllGather joins the ranks' src, in rank order, in every rank's dst. The parts may differ in length and be empty, and
// add up to the length of dst. In place, src is this rank's part of dst.
func (g *Group) AllGather(ctx context.Context, dst, src tensor.Buffer) error {
	return g.do(ctx, "Group.AllGather", summarize(kindAllGather, dst, 0), func() error { return g.allGather(ctx, dst, src) })
}

func (g *Group) allGather(ctx context.Context, dst, src tensor.Buffer) error {
	h := new(header)
	h.describe(kindAllGather, dst, src, Sum)
	if dst.OnDevice() || src.OnDevice() {
		return g.callFromDevice(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	if err := g.agree(ctx, h, src.Bytes()); err != nil {
		return err
	}
	if g.anyOnDevice {
		return g.finishWithDevices(ctx, &deviceCall{header: *h, dst: dst, src: src})
	}
	counts, err := g.counts(func(h header) int { return h.src }, h.dst)
	if err != nil || h.dst == 0 {
		return err
	}
	p, all := g.dstParts.set(counts, h.dtype), dst.Bytes()
	mine := p.of(all, g.rank)
	if b, ok := g.onHost.(backend.AllGatherer); ok && g.size > 1 {
		copy(mine, src.Bytes())
		src = tensor.BufferOfBytes(tensor.U8, mine) // the copy may have overwritten the old one
		if err := b.AllGather(ctx, nativeBuffer(dst), nativeCounts(counts, h.dtype)); handled(err) {
			return err
		}
	}

	switch longest := p.longest(); {
	case longest <= g.payloadBytes():
		for r := range g.size {
			copy(p.of(all, r), g.payload(r))
		}
		return nil
	case g.size > radix && longest*g.size <= smallBytes:
		return g.allGatherSmall(ctx, all, src.Bytes(), p)
	case kernel.Overlap(all, src.Bytes()):
		copy(mine, src.Bytes())
		return g.exchangeWithOthers(ctx, func(r int) []byte { return p.of(all, r) }, func(int) []byte { return mine })
	default:
		return g.exchangeWithAll(ctx, func(r int) []byte { return p.of(all, r) }, func(int) []byte { return src.Bytes() })
	}
}

// allGatherSmall takes log n rounds, in which each part is as long as the longest.
func (g *Group) allGatherSmall(ctx context.Context, dst, src []byte, p parts) error {
	longest := p.longest()
	table := g.scratch(longest * g.size)
	copy(table, src)
	if err := g.gather(ctx, table, longest); err != nil {
		return err
	}
	for r := range g.size {
		copy(p.of(dst, r), g.block(table, longest, r))
	}
	return nil
}
