package collective

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// AllGather joins the ranks' src, in rank order, in every rank's dst. The parts may differ in length and be empty, and
// add up to the length of dst. In place, src is this rank's part of dst.
func (g *Group) AllGather(ctx context.Context, dst, src tensor.Buffer) error {
	return g.do(ctx, "Group.AllGather", func() error {
		h := describe(kindAllGather, dst, src, Sum)
		if err := g.agree(ctx, h, src.Bytes()); err != nil {
			return err
		}
		counts, err := g.counts(func(h header) int { return h.src }, h.dst)
		if err != nil || h.dst == 0 {
			return err
		}
		p, all := partsOf(counts, h.dtype), dst.Bytes()
		copy(p.of(all, g.rank), src.Bytes())
		if b, ok := g.backend.(backend.AllGatherer); ok && g.size > 1 {
			if err := b.AllGather(ctx, nativeBuffer(dst), nativeCounts(counts, h.dtype)); native(err) {
				return err
			}
		}

		switch longest := slices.Max(counts) * h.dtype.Size(); {
		case longest <= payloadBytes:
			for r := range g.size {
				copy(p.of(all, r), g.payload(r))
			}
		case g.size > radix && longest*g.size <= smallBytes:
			table := g.scratch(longest * g.size)
			copy(table, p.of(all, g.rank))
			if err := g.gather(ctx, table, longest); err != nil {
				return err
			}
			for r := range g.size {
				copy(p.of(all, r), g.block(table, longest, r))
			}
		default:
			mine := p.of(all, g.rank)
			return g.exchangeWithAll(ctx, func(int) []byte { return mine }, func(r int) []byte { return p.of(all, r) })
		}
		return nil
	})
}
