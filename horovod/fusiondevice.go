package horovod

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// This file decides where a pack of device tensors is fused. If the back end takes the memory of their device, it is there.
// Otherwise the data must come to the host in any case, and is fused there. Each rank decides for itself, since the group
// takes any mix.

// fusionMemory is the fusion buffers, each made on first use. A buffer holds two packs: see reduceScatterFused.
type fusionMemory struct {
	onHost, onDevice tensor.Buffer
	// packsUntilRetry counts down after the device has had no room, since to look for some runs the garbage collector.
	packsUntilRetry int
}

const packsBetweenRetries = 1000

// memoryOn returns the buffer on d, or that on the host if d is nil or has no room.
func (f *fusionMemory) memoryOn(d *device.Device) tensor.Buffer {
	if f.packsUntilRetry > 0 {
		f.packsUntilRetry--
	} else if d != nil {
		if device.Of(f.onDevice) != d {
			f.release()
			f.onDevice = d.Empty(tensor.U8, 2*packBytes).Buffer()
		}
		if staging.Prepare(f.onDevice) == nil {
			return f.onDevice
		}
		f.packsUntilRetry = packsBetweenRetries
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
