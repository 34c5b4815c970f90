package device

import (
	"context"
	"errors"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/guard"
	"github.com/varflow/varflow/internal/leanop"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Queue runs ops on one [Stream] of a device. Ops on different queues overlap, as far as the device lets them. A queue
// lasts until its device is closed, and is safe for concurrent use.
type Queue struct {
	device *Device
	stream Stream
	track  track

	// launchMu keeps the work of one op together in the stream, and the order of unfinished that of the stream.
	launchMu sync.Mutex

	mu         sync.Mutex
	unfinished []*launched
	watching   bool // a goroutine is waiting for the events of unfinished, in turn
}

// launched is an op whose work is on the device.
type launched struct {
	event Event
	err   error // of its launch
	done  callback.Done
	span  span
	// These are kept, since the garbage collector must not take their tensors while the device uses them.
	launch  Launch
	located []*allocation // guarded by the device's mu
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
func (d *Device) WrapQueue(name string, stream Stream) *Queue {
	if stream == nil {
		panic("device: nil stream")
	}
	return &Queue{device: d, stream: stream, track: track{name: d.name + " " + name}}
}

// Launch starts work on a stream, such as kernels, and does not wait for it. It has the stream to itself, until it returns.
// It must not push ops or wait for them.
type Launch func(ctx context.Context, stream Stream) error

// Push pushes an async op that calls launch, and ends when the device has done all that this has started. access names the
// tensors that the work uses. The op fails with the error or panic of launch, or with the work's fault. Even then it ends
// only when the work has.
//
// If the op is ready, Push may call launch itself before it returns, which spares the wait for a worker.
func (q *Queue) Push(ctx context.Context, p ops.Pusher, name string, launch Launch, access ...vars.Access) {
	op := q.Op(name, launch)
	if ctx == nil || launch == nil || !leanop.IsEngine(p) || recording.Of(ctx) != nil {
		p.Push(ctx, op, access...)
		return
	}
	op.OnComplete = func(error) {} // which leanop needs
	if started := leanop.Start(ctx, p, &op, access); started != nil {
		done := func(err error) { started.Done(p, err) }
		q.start(ctx, name, launch, done, done)
	}
}

// Op returns the op of [Queue.Push], to be given a priority, a pool or an OnComplete. A worker always calls its launch.
func (q *Queue) Op(name string, launch Launch) ops.Op {
	if launch == nil {
		return ops.Op{Name: name, Invalid: errors.New("nil launch function")}
	}
	return ops.Op{Name: name, Async: func(ctx context.Context, done callback.Done) { q.start(ctx, name, launch, done, nil) }}
}

// start calls done when the work has ended. If launch ends its goroutine, it calls exited instead. That is nil on a worker,
// where the engine then ends the op.
func (q *Queue) start(ctx context.Context, name string, launch Launch, done, exited callback.Done) {
	if err := q.device.enter(); err != nil {
		done(err)
		return
	}
	q.launchMu.Lock()
	defer q.launchMu.Unlock()
	op := &launched{done: done, launch: launch, span: beginSpan(ctx, name)}
	defer q.device.whileLaunching(op)()
	_, op.err = guard.Call(func() error { return launch(ctx, q.stream) }, func(exit error) {
		// The op ends as this goroutine does, so the wait cannot be left to the watcher.
		_ = q.device.noteFailure(q.stream.Record().Wait())
		q.device.leave()
		if exited != nil {
			exited(exit)
		}
	})
	op.event = q.stream.Record()

	q.mu.Lock()
	defer q.mu.Unlock()
	q.unfinished = append(q.unfinished, op)
	if !q.watching {
		q.watching = true
		go q.watch()
	}
}

// watch ends the unfinished ops, and returns when there are none. It blocks in the driver, which no worker should.
func (q *Queue) watch() {
	var batch []*launched
	for {
		q.mu.Lock()
		batch, q.unfinished = q.unfinished, batch[:0]
		q.watching = len(batch) > 0
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for i := range batch {
			q.finish(batch[i])
			batch[i] = nil
		}
	}
}

func (q *Queue) finish(op *launched) {
	fault := q.device.noteFailure(op.event.Wait())
	q.track.end(op.span)
	if op.err != nil {
		fault = op.err
	}
	err := q.device.noteOutcome(fault)
	q.device.leave()
	op.done(err)
}
