package horovod

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/internal/staging"
	"github.com/varflow/varflow/tensor"
)

// This file decides where a pack of device tensors is fused. If the back end takes the memory of their device, it is there.
// Otherwise the data must come to the host in any case, and is fused there. Each rank decides for itself, since the group
// takes any mix.

// fusionMemory is the fusion buffers, each made on first use. A buffer holds two packs: see reduceScatterFused.
type fusionMemory struct{ onHost, onDevice tensor.Buffer }

// memoryOn returns the buffer on d, or that on the host if d is nil or has no room.
func (f *fusionMemory) memoryOn(d *device.Device) tensor.Buffer {
	if d != nil {
		if device.Of(f.onDevice) != d {
			f.release()
			f.onDevice = d.Empty(tensor.U8, 2*packBytes).Buffer()
		}
		if staging.Prepare(f.onDevice) == nil {
			return f.onDevice
		}
	}
	if f.onHost.DType() == 0 {
		f.onHost = tensor.NewBuffer(tensor.U8, 2*packBytes)
	}
	return f.onHost
}

func (f *fusionMemory) release() { staging.Release(f.onDevice) }

// deviceForFusing returns the device of a pack's first tensor that has one, if the back end takes its memory, and otherwise nil.
func (x *executor) deviceForFusing(p *pack) *device.Device {
	taker, ok := x.group.Backend().(backend.MemoryTaker)
	if !ok {
		return nil
	}
	for i := range p.pieces {
		if d := p.pieces[i].device(); d != nil && taker.TakesMemoryOf(d) {
			return d
		}
	}
	return nil
}

// device returns that of the piece's destination or source, or nil.
func (p *piece) device() *device.Device {
	if d := device.Of(p.task.destination(p.tensor)); d != nil {
		return d
	}
	return device.Of(p.task.source(p.tensor))
}

// A large tensor that is scaled or compressed fills many packs. If it has to come from a device to the host, those packs are
// streamed: each is copied while its neighbours travel. The group sees the same calls as for one pack after another.

// countStreamed returns how many of the packs, from the first, are transferred together. That is at least one.
func (x *executor) countStreamed(packs []pack) int {
	first := &packs[0].pieces[0]
	isPartOfFirst := func(p *pack) bool {
		return p.fused && len(p.pieces) == 1 && p.pieces[0].task == first.task && p.pieces[0].tensor == first.tensor
	}
	n := 0
	for n < len(packs) && isPartOfFirst(&packs[n]) {
		n++
	}
	if n < 2 || first.device() == nil || x.deviceForFusing(&packs[0]) != nil {
		return 1
	}
	return n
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
