package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Copy pushes an op that overwrites dst with src, which has the same dtype and shape. Each may be on the host or on any
// device, and they may overlap. No worker waits for a copy that involves a device, which runs beside that
// device's other work.
//
// The device copies directly within its own memory, and from and to its [Device.PageLocked] tensors. Other data goes
// through page-locked memory in pieces. A dst that has no memory yet counts against the engine's MaxPendingBytes.
func Copy(ctx context.Context, p ops.Pusher, dst, src *tensor.Tensor) {
	op := ops.Op{Name: "copy"}
	switch {
	case dst == nil || src == nil:
		op.Invalid = errors.New("nil tensor")
	case !dst.Like(src):
		op.Invalid = fmt.Errorf("the destination is %v and the source %v", dst, src)
	case !dst.OnDevice() && !src.OnDevice():
		op.Run = func(ctx context.Context) error { return staging.Copy(ctx, dst.Buffer(), src.Buffer()) }
	default:
		d := cmp.Or(Of(dst.Buffer()), Of(src.Buffer()))
		op.Async = func(ctx context.Context, done callback.Done) { d.copies.start(ctx, dst.Buffer(), src.Buffer(), done) }
	}
	access := []vars.Access{vars.Overwrite(dst), vars.Read(src)}
	op.Bytes = untakenMemory(access[:1]).bytes(ctx)
	p.Push(ctx, op, access...)
}

// CopyBuffer is [Copy] at once: it returns when dst holds the data of src, which has the same dtype and length. Use it where
// tensor.Data may be used. It pushes nothing, so it cannot be recorded, and ctx does not cancel it.
func CopyBuffer(ctx context.Context, dst, src tensor.Buffer) error {
	if err := recording.Forbid(ctx, "device.CopyBuffer"); err != nil {
		return err
	}
	if dst.DType() != src.DType() || dst.Len() != src.Len() {
		return fmt.Errorf("device: the destination is %s, and the source %s", describe(dst), describe(src))
	}
	if err := staging.Prepare(dst, src); err != nil {
		return err
	}
	return staging.Copy(ctx, dst, src)
}

// copyOps runs a device's copy ops.
type copyOps struct {
	device *Device
	// Each direction has a queue of its own, which is made on first use.
	uploads, downloads, within lazyQueue
	// Staged copies of one piece have a line of their own, so that they do not wait behind long ones.
	short, long stagedLine
}

func (c *copyOps) init(d *Device) {
	c.device = d
	c.uploads.name, c.downloads.name, c.within.name = "uploads", "downloads", "copies"
}

// start begins a copy of which at least one side is on the device.
func (c *copyOps) start(ctx context.Context, dst, src tensor.Buffer, done callback.Done) {
	lazy, enqueue := c.direct(dst, src)
	if lazy == nil {
		line := &c.long
		if staging.Size(src) <= staging.PieceBytes {
			line = &c.short
		}
		line.add(stagedCopy{ctx, dst, src, done})
		return
	}
	q, err := lazy.get(c.device)
	if err != nil {
		done(err)
		return
	}
	launch := func(_ context.Context, stream Stream) error { return enqueue(bufferStream{c.device, stream}) }
	q.feeder.start(ctx, &queuedOp{name: "copy", track: &q.track, launch: launch, done: done})
}

// direct returns the queue and the command of a copy that the device can make by itself, or nil.
func (c *copyOps) direct(dst, src tensor.Buffer) (queue *lazyQueue, enqueue func(bufferStream) error) {
	switch pageLocked := c.device.pageLocked; {
	case src.Len() == 0 || staging.Overlap(dst, src):
		return nil, nil
	case Of(dst) == Of(src):
		return &c.within, func(s bufferStream) error { return s.Copy(dst, src) }
	case !src.OnDevice() && pageLocked.holds(src.Bytes()):
		return &c.uploads, func(s bufferStream) error { return s.Upload(dst, src.Bytes()) }
	case !dst.OnDevice() && pageLocked.holds(dst.Bytes()):
		return &c.downloads, func(s bufferStream) error { return s.Download(dst.Bytes(), src) }
	}
	return nil, nil
}

type lazyQueue struct {
	name  string
	mu    sync.Mutex
	queue *Queue
}

func (l *lazyQueue) get(d *Device) (queue *Queue, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue == nil {
		l.queue, err = d.NewQueue(l.name)
	}
	return l.queue, err
}
