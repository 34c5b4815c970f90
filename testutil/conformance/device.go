package conformance

import (
	"context"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// This file puts the buffers of collectives on the rank's device. Such a buffer keeps its host memory as a mirror, guards and
// all. The mirror is stored before a call and fetched after it, so that every check of host buffers applies as it is.

const ruleDevice = "the device works"

// openDevice comes before the groups are opened, and closeDevice after they are closed.
func (c *check) openDevice() {
	if c.OpenDevice == nil {
		return
	}
	c.doing("opening its device")
	d, err := c.OpenDevice(c.rank)
	c.require(err == nil && d != nil, ruleDevice, "Options.OpenDevice returned %v and the error %v", d, err)
	c.member.device.Store(d)
	c.input.Store(nil)
}

func (c *check) closeDevice() {
	if d := c.device(); d != nil {
		c.doing("closing its device")
		c.requireDeviceWorks(d.Close())
	}
}

// device returns nil if the rank has none.
func (c *check) device() *device.Device { return c.member.device.Load() }

func (c *check) requireDeviceWorks(err error) { c.require(err == nil, ruleDevice, "%v", err) }

// takesMemoryOf tells whether a back end's own collectives may be given buffers on d, or on the host if that is nil.
func takesMemoryOf(b backend.Backend, d *device.Device) bool {
	if taker, ok := b.(backend.MemoryTaker); ok {
		return taker.TakesMemoryOf(d)
	}
	return d == nil
}

// nativeDevice returns where the buffers live that the back end's own collectives are given.
func (c *check) nativeDevice() *device.Device {
	if d := c.device(); d != nil && takesMemoryOf(c.b, d) {
		return d
	}
	return nil
}

// onHost says which of a rank's buffers stay on the host, although it has a device. A collective's only buffer is both.
type onHost struct{ src, dst bool }

// deviceFor returns where a buffer of a call lives.
func (c *check) deviceFor(s shape, staysOnHost bool) *device.Device {
	switch {
	case s.native:
		return c.nativeDevice()
	case staysOnHost:
		return nil
	}
	return c.device()
}

// asSrc and asDst put a buffer where the shape says, and return it.
func (c *check) asSrc(s shape, b *buffer) *buffer { return c.moveTo(c.deviceFor(s, s.onHost.src), b) }
func (c *check) asDst(s shape, b *buffer) *buffer { return c.moveTo(c.deviceFor(s, s.onHost.dst), b) }

// moveTo leaves b on the host if d is nil.
func (c *check) moveTo(d *device.Device, b *buffer) *buffer {
	if d != nil {
		b.onDevice = d.Empty(tensor.U8, len(b.mirror())).Buffer()
		c.store(b)
	}
	return b
}

// mirror is the backing from its first whole cache line on, so that the data is aligned on the device as on the host.
func (b *buffer) mirror() []byte {
	return b.backing[-uintptr(unsafe.Pointer(&b.backing[0]))%lineBytes:]
}

// deviceView returns the part of the device's memory that is lent to a call.
func (b *buffer) deviceView() tensor.Buffer {
	start := cap(b.mirror()) - cap(b.data)
	return staging.As(b.dtype, b.onDevice.Slice(start, start+len(b.data)))
}

// store and fetch copy the mirror to and from the device. They do nothing for a buffer on the host.
func (c *check) store(b *buffer) {
	if b.onDevice.OnDevice() {
		c.copyBuffer(b.onDevice, tensor.BufferOf(b.mirror()))
	}
}

func (c *check) fetch(b *buffer) {
	if b.onDevice.OnDevice() {
		c.copyBuffer(tensor.BufferOf(b.mirror()), b.onDevice)
	}
}

func (c *check) copyBuffer(dst, src tensor.Buffer) {
	c.requireDeviceWorks(staging.Copy(c.ctx, dst, src))
}

// fetching returns a call whose buffers can be read on the host as soon as run has returned.
func (c *check) fetching(run func(context.Context) error, buffers ...*buffer) call {
	return call{buffers: buffers, run: func(ctx context.Context) error {
		err := run(ctx)
		for _, b := range buffers {
			c.fetch(b)
		}
		return err
	}}
}

// usualParts returns ragged parts. A back end that says whose memory it takes may well be a library that declines those, as
// NCCL does, so it gets equal ones at every other turn.
func (c *check) usualParts(turn int) partition {
	if implements[backend.MemoryTaker](c.b) && turn%2 == 0 {
		return equalParts
	}
	return raggedParts
}

// freshAndUsed is fresh for a step that is to strike a library's call, and not the opening that comes with its first.
func (c *check) freshAndUsed() *check {
	k := c.fresh()
	if implements[backend.MemoryTaker](k.b) {
		k.mustCall(k.collective(allReduce, shape{dtype: tensor.F32, n: 1, native: true}))
	}
	return k
}

// residence is a way in which the ranks' buffers are spread over the host and their devices.
type residence struct {
	what string
	of   func(rank, size int) onHost
}

var residences = []residence{
	{"rank 0's buffers", func(rank, _ int) onHost { return onHost{rank == 0, rank == 0} }},
	{"all buffers but the last rank's", func(rank, size int) onHost { return onHost{rank < size-1, rank < size-1} }},
	{"all sources", func(int, int) onHost { return onHost{src: true} }},
	{"the last rank's destination", func(rank, size int) onHost { return onHost{dst: rank == size-1} }},
	{"all buffers", func(int, int) onHost { return onHost{true, true} }},
	{"no buffers", func(int, int) onHost { return onHost{} }},
}

// checkResidences changes where the buffers live from call to call. A back end that goes by its own rank's buffers alone takes
// another path than its peers.
func checkResidences(c *check) {
	for _, n := range []int{2, 1001, c.trimmed(300_001, 20_001)} {
		for _, k := range kinds {
			for _, r := range residences {
				c.doing("with %s on the host", r.what)
				step := c.substep()
				s := shape{dtype: tensor.F32, n: n, root: c.collectives % c.size, onHost: r.of(c.rank, c.size)}
				step.mustCall(step.collective(k, s))
				step.requireRetiredUntouched()
				c.watchdog.forget(step)
			}
		}
	}
}

// withRankOnHost runs a case of the stack with the tensors of one rank on the host, and those of the others on their devices.
func withRankOnHost(run func(*check, *device.Device)) func(*check) {
	return func(c *check) {
		if c.rank == 0 {
			run(c, nil)
		} else {
			run(c, c.device())
		}
	}
}

// withAllAlike runs a case of the stack with each rank's tensors on its device, if it has one.
func withAllAlike(run func(*check, *device.Device)) func(*check) {
	return func(c *check) { run(c, c.device()) }
}

// newOn returns n elements on d, or on the host if that is nil.
func newOn(d *device.Device, dtype tensor.DType, n int) tensor.Buffer {
	if d == nil {
		return tensor.NewBuffer(dtype, n)
	}
	return d.Zeros(dtype, n).Buffer()
}
