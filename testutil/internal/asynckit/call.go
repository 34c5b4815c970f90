package asynckit

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// call is one op, which is called as an engine would call it. A goroutine stands for the worker.
//
// The data is replaced inside done, before the op can take another step. If that were left to the goroutine that waits for
// done, it would wipe out whatever the op had written in the meantime.
type call struct {
	scenario
	*run
	op ops.Op
	// data is the op's, and replacement is what it holds from done on.
	data, replacement []byte
	// prolongWork holds done back on any goroutine but the worker. That shows an Async which waits for its work to end,
	// even if the library behind a test's op takes no time.
	prolongWork bool

	// worker is the goroutine that calls Async.
	worker goroutineID
	// returned is closed when Async has returned, and finished when done has been called and has set reported.
	returned, finished chan struct{}
	reported           error
	doneCalls          atomic.Int32
	// heldLock says that done was called under a lock for which Async was waiting. That wait is the fault of prolongWork.
	heldLock atomic.Bool

	// blockedFor is how long Async has kept its worker, and blockedAt is its stack if it was caught at that.
	blockedFor time.Duration
	blockedAt  string
}

func (r *run) newCall(s scenario) *call {
	c := &call{
		scenario: s, run: r, data: slices.Clip(slices.Clone(r.pattern)), replacement: slices.Clone(r.pattern),
		returned: make(chan struct{}), finished: make(chan struct{}),
	}
	mask := []byte{0x55, 0xaa}[len(r.calls)%2]
	for i := range c.replacement {
		c.replacement[i] ^= mask
	}
	r.calls = append(r.calls, c)
	return c
}

func (c *call) broke(rule, format string, args ...any) *Failure {
	return &Failure{Rule: rule, Input: c.description, Detail: fmt.Sprintf(format, args...)}
}

// goGuarded runs the user's code on a new goroutine. The channel gets nil, or how it has crashed.
func goGuarded(fn func()) <-chan error {
	crash := make(chan error, 1)
	go func() {
		_, err := guard.Call(
			func() error {
				fn()
				return nil
			},
			func(err error) { crash <- err })
		crash <- err
	}()
	return crash
}

func (c *call) makeOp() *Failure {
	select {
	case crash := <-goGuarded(func() { c.op = c.newOp(c.data, c.failure) }):
		if crash != nil {
			return c.broke(blame.RuleNoPanic, "%v", crash)
		}
	case <-time.After(c.timeout):
		return c.broke(blame.RuleNoHang, "the op has not been made in %v\n%s", c.timeout, allStacks())
	}
	if c.op.Async == nil || c.op.Run != nil {
		return c.broke(ruleShape, "op %q", c.op.Name)
	}
	return nil
}

// perform returns when Async has returned and done has been called.
func (c *call) perform(ctx context.Context) *Failure {
	if failure := c.makeOp(); failure != nil {
		return failure
	}
	// A context that is not to end is passed on as it is, so that a goroutine which waits for its end counts as a leak.
	cancel := func() {}
	if c.cancel != never {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel() // This is the moment afterDone.

	if c.cancel == beforeAsync {
		cancel()
	}
	if failure := c.callAsync(ctx); failure != nil {
		return failure
	}
	if c.cancel == afterAsync {
		cancel()
	}
	select {
	case <-c.finished:
		return nil
	case <-time.After(c.timeout):
		return c.broke(blame.RuleNoHang, "done has not been called in %v\n%s", c.timeout, allStacks())
	}
}

func (c *call) callAsync(ctx context.Context) *Failure {
	started := make(chan struct{})
	crashed := goGuarded(func() {
		defer close(c.returned)
		c.worker = currentGoroutine()
		close(started)
		start := time.Now()
		c.op.Async(ctx, c.done)
		if !c.heldLock.Load() {
			c.blockedFor = time.Since(start)
		}
	})
	<-started
	slow, hung := time.After(blockingLimit), time.After(c.timeout)
	for {
		select {
		case crash := <-crashed:
			if crash != nil {
				return c.broke(blame.RuleNoPanic, "%v", crash)
			}
			return nil
		case <-slow:
			c.blockedAt = c.worker.stack()
		case <-hung:
			return c.broke(ruleNoBlocking, "Async has not returned in %v\n%s", c.timeout, c.worker.stack())
		}
	}
}

// done is the op's callback.
func (c *call) done(err error) {
	if c.doneCalls.Add(1) > 1 {
		return
	}
	copy(c.data, c.replacement)
	if c.prolongWork && currentGoroutine() != c.worker {
		select {
		case <-c.returned:
		case <-time.After(2 * blockingLimit):
			c.heldLock.Store(c.worker.waitsForLock())
		}
	}
	c.reported = err
	close(c.finished)
}

// checkAftermath judges what the op has done since its first call of done.
func (c *call) checkAftermath() *Failure {
	switch n := c.doneCalls.Load(); {
	case n == 0:
		return nil // An engine has made this call, with a callback of its own.
	case n > 1:
		return c.broke(ruleOnce, "it was called %d times", n)
	}
	for i, want := range c.replacement {
		if got := c.data[i]; got != want {
			return c.broke(ruleUntouched, "byte %d of %d has changed from %#02x to %#02x", i, len(c.data), want, got)
		}
	}
	// This write stands for that of a later op. It lets the race detector see a read after done, which leaves no trace.
	copy(c.data, c.pattern)
	return nil
}
