package device

import (
	"context"
	"errors"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/leanop"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Queue runs ops on one [Stream] of a device. Ops on different queues overlap, as far as the device lets them. A queue
// lasts until its device is closed, and is safe for concurrent use.
type Queue struct {
	feeder *feeder
	track  track
}

// NewQueue returns a queue on a new stream. The name is that of its track in a trace.
func (d *Device) NewQueue(name string) (*Queue, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	stream, err := d.newStream()
	if err != nil {
		return nil, err
	}
	return d.WrapQueue(name, stream), nil
}

// WrapQueue returns a queue on a stream that a runtime has made on this device. The runtime closes that, after the device.
// Several queues may share a stream, and then take turns.
func (d *Device) WrapQueue(name string, stream Stream) *Queue {
	if stream == nil {
		panic("device: nil stream")
	}
	return &Queue{feeder: d.feederOf(stream), track: track{name: d.name + " " + name}}
}

// Launch starts work on a stream, such as kernels, and does not wait for it. It has the stream to itself, until it returns.
// It must not push ops or wait for them.
type Launch func(ctx context.Context, stream Stream) error

// Push pushes an async op that calls launch, and ends when the device has done all that this has started. access names the
// tensors that the work uses. The op fails with the error or panic of launch, or with the work's fault. Even then it ends
// only when the work has.
//
// Tensors of access that have no memory yet take it before launch is called, and count against the engine's
// MaxPendingBytes. If there is no room, the op is refused, so those that it would Update stay good.
//
// If the op is ready, Push may call launch itself before it returns, which spares the wait for a worker.
func (q *Queue) Push(ctx context.Context, p ops.Pusher, name string, launch Launch, access ...vars.Access) {
	if ctx == nil || launch == nil {
		p.Push(ctx, q.Op(name, launch), access...)
		return
	}
	untaken := untakenMemory(access)
	launch = afterTaking(untaken, launch)
	op := q.Op(name, launch)
	op.Bytes = untaken.bytes(ctx)
	if !leanop.IsEngine(p) || recording.Of(ctx) != nil || untaken.needsClearing() {
		p.Push(ctx, op, access...)
		return
	}
	op.OnComplete = func(error) {} // which leanop needs
	if started := leanop.Start(ctx, p, &op, access); started != nil {
		done := func(err error) { started.Done(p, err) }
		q.feeder.startWithoutWaiting(ctx, &queuedOp{name: name, track: &q.track, launch: launch, done: done, exited: done})
	}
}

// afterTaking returns a launch that first gives tensors their memory, and refuses the op if it cannot.
func afterTaking(memory untaken, launch Launch) Launch {
	if len(memory) == 0 {
		return launch
	}
	return func(ctx context.Context, stream Stream) error {
		for _, a := range memory {
			if err := a.ensureMemory(); err != nil {
				return dep.Refusal{Cause: err}
			}
		}
		return launch(ctx, stream)
	}
}

// Op returns an op like that of [Queue.Push], to be given a priority, a pool, Bytes or an OnComplete. A worker always calls
// its launch. It does not know its tensors, which take their memory when launch locates them.
func (q *Queue) Op(name string, launch Launch) ops.Op {
	if launch == nil {
		return ops.Op{Name: name, Invalid: errors.New("nil launch function")}
	}
	return ops.Op{Name: name, Async: func(ctx context.Context, done callback.Done) {
		q.feeder.start(ctx, &queuedOp{name: name, track: &q.track, launch: launch, done: done})
	}}
}
