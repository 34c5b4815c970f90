package conformance

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// checkEarlyMessage has a rank start to send before another has finished opening. A back end that reads ahead in its
// handshake loses those bytes.
func checkEarlyMessage(late func(size int) int) func(*check) {
	return func(c *check) {
		c.open(c.ctx, c.swapThen(func() {
			if c.rank == late(c.size) {
				time.Sleep(2 * settleTime)
			}
		}))
		c.exchangeWithAll(16, 5000)
	}
}

var errCrashed = errors.New("this rank has crashed while it was starting")

// checkStart has one rank vanish after the first Swap. The others have to give up when their context ends, and leave
// nothing behind.
func checkStart(vanishing func(size int) int) func(*check) {
	return func(c *check) {
		c.doing("opening until the context ends, while rank %d has vanished after the first Swap", vanishing(c.size))
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		var swapped atomic.Bool
		swap := func(swapCtx context.Context, mine []byte) ([][]byte, error) {
			if swapped.Swap(true) {
				<-swapCtx.Done()
				return nil, context.Cause(swapCtx)
			}
			all, err := c.swap(swapCtx, mine)
			time.AfterFunc(3*settleTime, cancel)
			if c.rank == vanishing(c.size) {
				return nil, errCrashed
			}
			return all, err
		}
		c.promptly(func() {
			_, err := c.tryOpen(ctx, swap) // The others may succeed, if they connect later.
			if c.rank == vanishing(c.size) && swapped.Load() {
				c.require(err != nil, "the factory fails when Swap does", "it returned a group")
			}
		})
	}
}
