package horovod

import (
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// A large tensor that is scaled or compressed fills many packs. If it has to come from a device to the host, those packs are
// streamed: each is copied while its neighbours travel. The group sees the same calls as for one pack after another.

// countStreamed returns how many of the packs, from the first, are transferred together. That is at least one.
func (x *executor) countStreamed(packs []pack) int {
	first := &packs[0].pieces[0]
	// This comes first, or each pack that is not streamed would count all that follow it.
	if !packs[0].fused || first.device() == nil || x.deviceForFusing(&packs[0]) != nil {
		return 1
	}
	isPartOfFirst := func(p *pack) bool {
		return p.fused && len(p.pieces) == 1 && p.pieces[0].task == first.task && p.pieces[0].tensor == first.tensor
	}
	n := 0
	for n < len(packs) && isPartOfFirst(&packs[n]) {
		n++
	}
	return max(n, 1)
}

// transferStreamed is communicateFused of packs that each have one piece of a tensor, which this rank has.
func (x *executor) transferStreamed(packs []pack) error {
	defer x.timeline.phase(&packs[0], phaseTransfer, x.timeline.now())
	memory := staging.As(packs[0].dtype, x.fusion.memoryOn(nil))
	return staging.Rounds(x.ctx, len(packs),
		func(i int) []staging.Operand {
			piece := &packs[i].pieces[0]
			return []staging.Operand{staging.Out(piece.destination()), staging.In(piece.source())}
		},
		func(i int, host []tensor.Buffer) error {
			t, buf := packs[i].pieces[0].task, memory.Slice(0, packs[i].n)
			kernel.Convert(buf, host[1], t.prescale)
			if err := x.communicate(packs[i].fusionKey, buf, buf); err != nil {
				return err
			}
			kernel.Convert(host[0], buf, t.postscale)
			return nil
		})
}
