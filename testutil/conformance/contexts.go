package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/varflow/varflow/tensor"
)

// checkCancel ends one call, while another waits on a lane of its own.
func checkCancel(c *check) {
	c.doing("rank 1 waiting for rank 0 until its context ends")
	switch c.rank {
	case 0:
		c.mustExchange(c.from(1, 1))
		ctx, cancel := context.WithTimeout(c.ctx, settleTime)
		defer cancel()
		if !c.CannotSurviveLoss { // MPI could not take the send back.
			_ = c.tryCall(ctx, c.exchange(c.to(1, 8))) // That lane is in no known state.
		}
	case 1:
		const rule = "a failure spoils only the lanes of its call"
		bystander := c.start(func(c *check) {
			if c.size > 2 {
				err := c.tryExchange(c.from(2, 8))
				c.require(err == nil, rule, "%v", err)
			}
		})
		ctx, cancel := context.WithTimeout(c.ctx, settleTime)
		defer cancel()
		c.promptly(func() { c.require(c.tryCall(ctx, c.exchange(c.from(0, 8))) != nil, ruleContext, "it returned nil") })
		sender := c.substep()
		if c.size > 2 {
			err := sender.tryExchange(c.to(2, 1))
			c.require(err == nil, rule, "%v", err)
		}
		bystander()
		err := sender.tryExchange(c.to(0, 1))
		c.require(err == nil, rule, "%v", err)
	case 2:
		c.mustExchange(c.from(1, 1))
		c.mustExchange(c.to(1, 8))
	}
	c.barrier()
	time.Sleep(settleTime)
}

const ruleLife = "a context bounds its own call, and not the group's life"

// outliving runs fn, in which any failure of a call is put down to a context that has ended.
func (c *check) outliving(fn func()) {
	err := c.catch(fn)
	if violation, ok := errors.AsType[*Violation](err); ok && violation.Rule == ruleWorks {
		violation.Rule = ruleLife
	}
	if err != nil {
		panic(err)
	}
}

// under returns a check of the same group whose calls have another context.
func (c *check) under(ctx context.Context) *check {
	k := c.substep()
	k.ctx = ctx
	return k
}

// waitingTour has every rank wait for a message before a tour, since a back end may look at a context only then.
func (c *check) waitingTour() {
	for _, late := range []int{0, c.size - 1} {
		if c.rank == late {
			time.Sleep(settleTime)
		}
		c.exchangeWithAll(8)
	}
	c.tour()
}

// useAfter opens, splits and uses a group under ctx. Once wait has returned, ctx has ended and the groups must still work.
func (c *check) useAfter(ctx context.Context, wait func()) {
	var child *check
	err := c.catch(func() {
		c.open(ctx, c.swap)
		c.doing("under a context that is about to end")
		child = c.on(c.under(ctx).split(reversed(everyone(c.size))).group)
		c.under(ctx).waitingTour()
		child.under(ctx).waitingTour()
	})
	if ctx.Err() != nil && breaks(err, ruleWorks) {
		c.skip("the back end takes too long to start for a deadline that a test can wait for")
	} else if err != nil {
		panic(err)
	}
	c.barrier()
	wait()

	c.doing("after the context of the factory, of Split and of the first calls has ended")
	c.outliving(func() {
		for _, k := range []*check{c, child} {
			k.under(context.WithoutCancel(c.ctx)).waitingTour() // This context has no Done channel.
			k.split(everyone(c.size)).tour()
		}
	})
	c.barrier()
	child.endAndRequire(closing, 0)
	c.substep().endAndRequire(aborting, 0)
	c.barrier()
}

func checkLife(c *check) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.useAfter(ctx, func() {
		cancel()
		time.Sleep(settleTime)
	})
}

// checkExpiry finds a deadline that is left on a socket.
func checkExpiry(c *check) {
	c.barrier()
	ctx, cancel := context.WithTimeout(c.ctx, 1500*time.Millisecond)
	defer cancel()
	c.useAfter(ctx, func() {
		<-ctx.Done()
		time.Sleep(settleTime)
	})
}

// checkCancelAfter cancels each call's context just after it has returned, as defer does. A goroutine that watches it for
// the back end may see that first, and interrupt the next call.
func checkCancelAfter(c *check) {
	natives := c.nativeKinds()
	c.repeat(c.trimmed(30, 2), 2*time.Second, func(int) {
		c.doing("cancelling each call's context when it has returned")
		c.outliving(func() {
			for i := range 100 {
				ctx, cancel := context.WithCancel(c.ctx)
				k := c.under(ctx)
				if len(natives) > 0 && i%4 == 0 {
					k.mustCall(k.collective(natives[i/4%len(natives)], shape{dtype: tensor.F32, n: 50}))
				} else {
					k.mustExchange(k.roundRing(8)...)
				}
				cancel()
				c.watchdog.forget(k)
			}
		})
	})
}

// checkSlow has one rank come late to every kind of call, and leaves one more group idle for as long.
func checkSlow(timeout, delay time.Duration) func(*check) {
	return func(c *check) {
		const rule = "a rank that is merely slow is waited for"
		c.member.job.PeerTimeout = timeout
		opening, opened := context.WithCancel(c.ctx)
		c.open(opening, c.swap)
		opened() // Heartbeats must go on.

		slow := c.size - 1
		c.doing("rank %d being %v late, with a PeerTimeout of %v", slow, delay, timeout)
		c.substep().tour()
		calls := append(c.prepareCalls(slow, c.fresh), c.prepareCalls(0, func() *check { return c.split(reversed(everyone(c.size))) })...)
		c.barrier()
		c.within(delay+c.timeout(), func() {
			if c.rank == slow {
				time.Sleep(delay)
			}
			c.runAll(calls, func(p preparedCall) {
				err := p.tryCall(c.ctx, p.call)
				p.require(err == nil || declined(err), rule, "%v", err)
			})()
		})
		c.doing("using a group that has been idle for %v, with a PeerTimeout of %v", delay, timeout)
		err := c.tryExchange(c.withAll(8)...)
		c.require(err == nil, rule, "%v", err)
		c.barrier()
	}
}
