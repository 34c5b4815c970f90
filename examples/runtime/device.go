package main

import (
	"context"
	"fmt"

	"github.com/sourcegraph/conc/panics"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/ops"
)

const (
	devicePool = "device"
	// streamDepth is how many kernels a stream holds before a launch blocks.
	streamDepth = 64
)

// device stands for an accelerator, and has the habits of CUDA: a thread opens a stream of its own and launches kernels
// into it, the kernels run in order elsewhere, and each reports its end by a callback.
//
// The pool has one worker, and no op of it waits, so no stand-in opens a second stream.
type device struct {
	thread  int
	stream  chan kernel
	drained callback.Future
}

type kernel struct {
	ctx  context.Context
	run  func() error
	done callback.Done
}

// open is the pool's Init.
func (d *device) open(int) error {
	d.thread, d.stream = threadID(), make(chan kernel, streamDepth)
	callback.Go(d.drained.Done, func() error {
		for k := range d.stream {
			k.execute()
		}
		return nil
	})
	return nil
}

// close is the pool's Exit.
func (d *device) close(int) {
	close(d.stream)
	_ = d.drained.Wait(context.Background()) // the stream has no error of its own
}

// execute fails only the kernel's own op if it panics, and spends no time on one whose request has expired in the stream.
func (k kernel) execute() {
	err := context.Cause(k.ctx)
	if err == nil {
		if crash := panics.Try(func() { err = k.run() }); crash != nil {
			err = crash.AsError()
		}
	}
	k.done(err)
}

// op returns an op that launches run. The worker is free once it is in the stream, and the op's tensors once it has run.
func (d *device) op(name string, run func() error) ops.Op {
	return ops.Op{Name: name, Pool: devicePool, Async: func(ctx context.Context, done callback.Done) {
		if thread := threadID(); thread != d.thread {
			done(fmt.Errorf("thread %d cannot launch into the stream of thread %d", thread, d.thread))
			return
		}
		d.stream <- kernel{ctx, run, done}
	}}
}
