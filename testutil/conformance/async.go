package conformance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// AsyncOp makes an async op under test. The op may read and write data until it calls done. If failure is not nil, the
// library behind the op is to fail with it.
type AsyncOp func(data []byte, failure error) ops.Op

// AsyncCase is one check of an async op.
type AsyncCase struct {
	Name string
	run  func(*check, AsyncOp)
}

// AsyncCases returns the checks of an async op.
func AsyncCases() []AsyncCase {
	const reported = "done gets nil on success, and otherwise the cause"
	return []AsyncCase{
		{"success", func(c *check, op AsyncOp) {
			err := c.callAsync(c.ctx, op, nil, func() {})
			c.require(err == nil, reported, "it got: %v", err)
		}},
		{"failure", func(c *check, op AsyncOp) {
			c.fails(c.callAsync(c.ctx, op, errOnPurpose, func() {}), errOnPurpose, "", reported)
		}},
		{"cancellation", func(c *check, op AsyncOp) {
			for _, before := range []bool{true, false} {
				ctx, cancel := context.WithCancel(c.ctx)
				if before {
					cancel()
				}
				_ = c.callAsync(ctx, op, nil, cancel) // it may succeed or fail
			}
		}},
		{"dependents", checkDependents},
	}
}

// Run runs the case, and then looks for leaks.
func (a AsyncCase) Run(ctx context.Context, op AsyncOp, opts Options) error {
	if err := recording.Forbid(ctx, "AsyncCase.Run"); err != nil {
		return err
	}
	c := &check{Options: opts, name: "async/" + a.Name, ctx: ctx, rank: -1}
	return Case{Name: c.name}.withoutLeaks(opts, func() error { return c.watch(func() { a.run(c, op) }) })
}

// lingerTime is how long an op is watched after done.
const lingerTime = 100 * time.Millisecond

// callAsync calls an op as the engine would, and returns what it first reports. started is called when Async has returned.
func (c *check) callAsync(ctx context.Context, newOp AsyncOp, failure error, started func()) error {
	data, scribble := c.message(0, 0, 0, 4096), c.message(0, 0, 1, 4096)
	op := newOp(data, failure)
	c.doing("waiting for done, with the failure %v and the context's error %v", failure, ctx.Err())
	c.require(op.Async != nil && op.Run == nil, "an async op has Async and no Run", "op %q", op.Name)
	var calls atomic.Int32
	var first callback.Future
	op.Async(ctx, func(err error) {
		calls.Add(1)
		first.Done(err)
	})
	started()
	err := first.Wait(context.WithoutCancel(ctx))
	copy(data, scribble)
	time.Sleep(lingerTime)
	c.require(calls.Load() == 1, "done is called exactly once", "it was called %d times", calls.Load())
	c.same(scribble, data, "data is not touched after done")
	return err
}

func checkDependents(c *check, op AsyncOp) {
	const rule = "the op's error reaches the ops that depend on it"
	c.doing("an op that reads what the failing op writes")
	e := c.engine()
	defer e.Close(c.ctx)
	data, out := tensor.New[uint8](4096), vars.New("out")
	e.Push(c.ctx, op(tensor.Data[uint8](data), errOnPurpose), vars.Write(data))
	e.Push(c.ctx, ops.Op{Name: "dependent", Run: func(context.Context) error { return nil }}, vars.Read(data), vars.Overwrite(out))
	c.fails(e.Wait(c.ctx, out), errOnPurpose, "", rule)
}
