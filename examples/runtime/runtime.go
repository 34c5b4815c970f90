package main

import (
	"context"

	"github.com/varflow/varflow/engine"
)

// Runtime is an eager tensor library: each call pushes an op and returns its result's tensor at once.
// It is safe for concurrent use.
type Runtime struct {
	engine *engine.Engine
	device *device
	memory allocator
}

// NewRuntime starts an engine with the default pool for the host, and one for the device.
func NewRuntime() (*Runtime, error) {
	r := &Runtime{device: new(device)}
	var err error
	r.engine, err = engine.New(engine.Config{Pools: map[string]engine.Pool{
		devicePool: {LockThread: true, Init: r.device.open, Exit: r.device.close},
	}})
	return r, err
}

// Close waits for all ops, and returns the failures that nobody has seen.
func (r *Runtime) Close(ctx context.Context) error { return r.engine.Close(ctx) }
