package device

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/guard"
)

// feeder gives one stream the work of ops, and ends them from its events. All queues on that stream share it.
type feeder struct {
	device *Device
	stream Stream

	// launchMu keeps the work of one op together in the stream, and the order of unfinished that of the stream.
	launchMu sync.Mutex

	mu         sync.Mutex
	unfinished []*queuedOp
	watching   bool // a goroutine is waiting for the events of unfinished, in turn
}

// queuedOp is one run of an op on a queue.
type queuedOp struct {
	name  string
	track *track
	// launch also keeps its tensors from the garbage collector while the device uses them.
	launch Launch
	done   callback.Done
	// exited is called in place of done if launch ends its goroutine. It is nil on a worker, where the engine sees to that.
	exited callback.Done

	located []*allocation // see keepForLaunches; it is guarded by the device's mu
	span    span
	err     error // of launch
	event   Event
}

// feederOf returns the feeder of a stream, which it makes if there is none.
func (d *Device) feederOf(stream Stream) *feeder {
	d.mu.Lock()
	defer d.mu.Unlock()
	isComparable := reflect.ValueOf(stream).Comparable()
	if i := slices.IndexFunc(d.feeders, func(f *feeder) bool { return isComparable && f.stream == stream }); i >= 0 {
		return d.feeders[i]
	}
	f := &feeder{device: d, stream: stream}
	d.feeders = append(d.feeders, f)
	return f
}

// start launches an op, once the stream is free.
func (f *feeder) start(ctx context.Context, op *queuedOp) {
	f.launchMu.Lock()
	defer f.launchMu.Unlock()
	f.startLocked(ctx, op)
}

// startWithoutWaiting is start that leaves the op to another goroutine if the stream is not free.
func (f *feeder) startWithoutWaiting(ctx context.Context, op *queuedOp) {
	if !f.launchMu.TryLock() {
		go f.start(ctx, op)
		return
	}
	defer f.launchMu.Unlock()
	f.startLocked(ctx, op)
}

func (f *feeder) startLocked(ctx context.Context, op *queuedOp) {
	d := f.device
	if err := d.enter(); err != nil {
		op.done(err)
		return
	}
	op.span = beginSpan(ctx, op.name)
	defer d.whileLaunching(op)()
	_, op.err = guard.Call(func() error { return op.launch(ctx, f.stream) }, func(exit error) {
		// The op ends as this goroutine does, so the wait cannot be left to the watcher.
		_ = d.noteFailure(f.stream.Record().Wait())
		d.leave()
		if op.exited != nil {
			op.exited(exit)
		}
	})
	op.event = f.stream.Record()

	f.mu.Lock()
	defer f.mu.Unlock()
	f.unfinished = append(f.unfinished, op)
	if !f.watching {
		f.watching = true
		go f.watch()
	}
}

// watch ends the unfinished ops, and returns when there are none. It blocks in the driver, which no worker should.
func (f *feeder) watch() {
	var batch []*queuedOp
	for {
		f.mu.Lock()
		batch, f.unfinished = f.unfinished, batch[:0]
		f.watching = len(batch) > 0
		f.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for i := range batch {
			f.finish(batch[i])
			batch[i] = nil
		}
	}
}

func (f *feeder) finish(op *queuedOp) {
	fault := f.device.noteFailure(op.event.Wait())
	op.track.end(op.span)
	if op.err != nil {
		fault = op.err
	}
	err := f.device.noteOutcome(fault)
	f.device.leave()
	op.done(err)
}

// keepForLaunches keeps memory from the garbage collector until the work of every running launch function has ended. One
// of them may have made the tensor, and be about to drop it. Which one has asked is not known.
func (d *Device) keepForLaunches(a *allocation) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, op := range d.launching {
		op.located = append(op.located, a)
	}
}

// whileLaunching counts op among those whose launch functions are running, until the result is called.
func (d *Device) whileLaunching(op *queuedOp) (end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.launching = append(d.launching, op)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.launching = slices.DeleteFunc(d.launching, func(other *queuedOp) bool { return other == op })
	}
}
