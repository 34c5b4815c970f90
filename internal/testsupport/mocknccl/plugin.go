package mocknccl

import (
	"context"
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

// Plugin counts what its library is asked to do, on all ranks together. The zero value takes the memory of mock devices.
type Plugin struct {
	// OnHost has it take host memory, and no other.
	OnHost bool
	// Wrap, if set, stands between each communicator and its caller, as to add a fault.
	Wrap func(rank int, c backend.Communicator) backend.Communicator

	// Opens, Aborts and Closes count communicators, and Starts calls.
	Opens, Starts, Aborts, Closes atomic.Int64
}

// Library returns the plugin as package backend takes it.
func (p *Plugin) Library() backend.Library {
	return backend.Library{TakesMemoryOf: p.takesMemoryOf, Supports: supports, Open: p.open}
}

// OpenDevice opens a mock device, for conformance.Options.
func OpenDevice(int) (*device.Device, error) {
	return device.New("mock:0", new(mockdevice.Accelerator), device.Config{})
}

func (p *Plugin) takesMemoryOf(d *device.Device) bool {
	if d == nil || p.OnHost {
		return d == nil && p.OnHost
	}
	_, ok := d.Accelerator().(*mockdevice.Accelerator)
	return ok
}

// supports leaves out the average of integers, whose sum a library may let wrap around.
func supports(call backend.Call) bool {
	return call.HasEqualCounts() && call.Src.Len() > 0 && (call.Op != backend.Average || call.Src.DType().IsFloat())
}

func (p *Plugin) open(ctx context.Context, job backend.Job, d *device.Device) (backend.Communicator, error) {
	var mine []byte
	if job.Rank == 0 {
		id := newUniqueID()
		mine = id[:]
	}
	all, err := job.Swap(ctx, mine)
	if err != nil {
		return nil, err
	}
	comm, err := initRank(ctx, uniqueID(all[0]), job.Rank, job.Size, addressSpaceOf(d))
	if err != nil {
		return nil, err
	}
	p.Opens.Add(1)
	c := &communicator{plugin: p, comm: comm, device: d, size: job.Size}
	if p.Wrap != nil {
		return p.Wrap(job.Rank, c), nil
	}
	return c, nil
}

// addressSpaceOf returns one in which, on a device, no address of the host is valid.
func addressSpaceOf(d *device.Device) addressSpace {
	if d == nil {
		return func(address uintptr, size int) ([]byte, error) {
			return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
		}
	}
	mock := d.Accelerator().(*mockdevice.Accelerator)
	return func(address uintptr, size int) ([]byte, error) {
		return mock.Memory(device.Address{Handle: device.Handle(address)}, size)
	}
}

// communicator implements backend.Communicator, and panics if it is used after its end.
type communicator struct {
	plugin *Plugin
	comm   *comm
	device *device.Device
	size   int
	// ended is no atomic, so that the race detector finds methods that are called at the same time.
	ended bool
}

func (c *communicator) Start(_ context.Context, call backend.Call, done func(error)) error {
	c.mustBeOpen()
	c.plugin.Starts.Add(1)
	send, sendErr := c.address(call.Src)
	recv, recvErr := c.address(call.Dst)
	if err := errors.Join(sendErr, recvErr); err != nil {
		return err
	}
	r := request{collective: call.Collective, send: send, recv: recv, dtype: call.Src.DType(), op: call.Op, root: call.Root}
	r.count = min(call.Src.Len(), call.Dst.Len())
	if call.Collective == backend.AllToAll {
		r.count /= c.size
	}
	return c.comm.enqueue(r, func() { done(nil) })
}

func (c *communicator) address(b tensor.Buffer) (uintptr, error) {
	if c.device == nil {
		return uintptr(unsafe.Pointer(unsafe.SliceData(b.Bytes()))), nil
	}
	at, err := c.device.Locate(b)
	return uintptr(at.Handle) + uintptr(at.Offset), err
}

func (c *communicator) Err() error {
	c.mustBeOpen()
	return nil
}

func (c *communicator) Abort() {
	c.mustBeOpen()
	c.ended = true
	c.comm.abort()
	c.plugin.Aborts.Add(1)
}

func (c *communicator) Close() error {
	c.mustBeOpen()
	c.ended = true
	c.plugin.Closes.Add(1)
	return nil
}

func (c *communicator) mustBeOpen() {
	if c.ended {
		panic("mocknccl: a communicator is used after its end")
	}
}
