package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// This file crosses every kind of call with every way in which one can be interrupted. A call that has failed ruins its
// group, so each gets a group of its own. They all run at once, since most of the time goes into waiting.

// withEitherAbsent runs fn with the first rank absent and with the last, since one of them is often special.
func (c *check) withEitherAbsent(what string, fn func(absent int, calls []preparedCall)) {
	absentees := []int{c.size - 1}
	if !c.Short {
		absentees = append(absentees, 0)
	}
	for _, absent := range absentees {
		c.closingAfter(func() {
			c.doing("rank %d being absent, and %s", absent, what)
			calls := c.prepareCalls(absent, c.fresh)
			c.barrier()
			c.promptly(func() { fn(absent, calls) })
			c.requireLeftAlone(calls)
		})
	}
}

// contextEnding is a way in which the context of a call ends.
type contextEnding struct {
	what   string
	derive func(context.Context) (context.Context, context.CancelFunc)
}

func cancelledSoon(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(settleTime, cancel)
	return ctx, cancel
}

var contextEndings = []contextEnding{
	{"is cancelled", cancelledSoon},
	{"reaches its deadline", func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, settleTime)
	}},
	{"has a distant deadline and is cancelled", func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		time.AfterFunc(settleTime, cancel)
		return ctx, cancel
	}},
	{"has ended before it", func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, -time.Second)
	}},
}

const ruleContext = "a call fails when its context ends"

// checkCancelledCalls ends the contexts of the waiting ranks. The absent rank then makes its call after all, which must
// neither write to their buffers nor read them.
func checkCancelledCalls(c *check) {
	for _, ending := range contextEndings {
		c.withEitherAbsent("the context of each call "+ending.what, func(absent int, calls []preparedCall) {
			if c.rank != absent {
				c.runAll(calls, func(p preparedCall) {
					ctx, cancel := ending.derive(c.ctx)
					defer cancel()
					p.requireFailure(p.tryCall(ctx, p.call), p.needsAbsent, nil, "", ruleContext)
				})()
			}
			c.barrier()
			if c.rank == absent {
				c.runAll(calls, func(p preparedCall) {
					ctx, cancel := context.WithTimeout(c.ctx, 2*settleTime)
					defer cancel()
					for _, b := range p.call.buffers {
						if b.rule != ruleSource {
							b.rule = ruleLate // A wrong result is what the others have scribbled.
						}
					}
					_ = p.tryCall(ctx, p.call)
				})()
			}
		})
	}
}

// checkEndedByAbsent has the absent rank abort or close, while the others wait and before they start.
func checkEndedByAbsent(e ending) func(*check) {
	return func(c *check) {
		for _, before := range []bool{false, true} {
			when := "during the calls"
			if before {
				when = "before the calls"
			}
			c.withEitherAbsent(fmt.Sprintf("having %s each group %s", e.done, when), func(absent int, calls []preparedCall) {
				if (c.rank == absent) != before {
					time.Sleep(settleTime)
				}
				c.runAll(calls, func(p preparedCall) {
					if c.rank == absent {
						p.end(e)
						return
					}
					err := p.tryCall(c.ctx, p.call)
					p.requireFailure(err, p.needsAbsent, e.sentinel, errOnPurpose.Error(), e.rule)
					if e.is(closing) {
						p.relay(err)
					}
				})()
			})
		}
	}
}

// checkEndedByCaller has each waiting rank abort or close its own group, during its call and then before it.
func checkEndedByCaller(e ending) func(*check) {
	return func(c *check) {
		c.withEitherAbsent(fmt.Sprintf("the others having %s each group during their calls", e.done), func(absent int, calls []preparedCall) {
			if c.rank == absent {
				return
			}
			if c.CannotSurviveLoss && e.is(closing) {
				// Such a back end cannot take a send back from a rank that is still there.
				calls = slices.DeleteFunc(slices.Clone(calls), func(p preparedCall) bool { return p.sendsToAbsent })
			}
			wait := c.runAll(calls, func(p preparedCall) {
				p.requireFailure(p.tryCall(c.ctx, p.call), p.needsAbsent, e.sentinel, errOnPurpose.Error(), e.rule)
			})
			time.Sleep(settleTime)
			for _, p := range calls {
				c.on(p.group).end(e)
			}
			wait()
		})

		c.doing("every rank having %s each group before its call", e.done)
		calls := c.prepareCalls(0, c.fresh)
		c.barrier()
		c.promptly(c.runAll(calls, func(p preparedCall) {
			p.end(e)
			p.requireFailure(p.tryCall(c.ctx, p.call), true, e.sentinel, errOnPurpose.Error(), e.rule)
		}))
	}
}

// checkKilledAbsent does not look for late writes, because the ranks cannot wait for each other once one is dead.
func checkKilledAbsent(c *check) {
	c.doing("rank %d being killed while the others wait for it", killedRank)
	calls := c.prepareCalls(killedRank, c.fresh)
	c.barrier()
	if c.rank == killedRank {
		time.Sleep(settleTime)
		c.Kill()
		return
	}
	c.promptly(c.runAll(calls, func(p preparedCall) {
		err := p.tryCall(c.ctx, p.call)
		p.requireFailure(err, p.needsAbsent, backend.ErrRankLost, fmt.Sprintf("rank %d:", killedRank), ruleLost)
		p.relay(err)
	}))
}

// interruptions are what a rank may do to its own call. cancel ends the call's context.
var interruptions = []struct {
	what   string
	strike func(c *check, cancel func())
}{
	{"cancelling", func(_ *check, cancel func()) { cancel() }},
	{"aborting", func(c *check, _ func()) { c.end(aborting) }},
	{"closing", func(c *check, _ func()) { c.end(closing) }},
}

// checkMidway interrupts calls that all ranks are making, at moments from their start to their end. Each may succeed or
// fail, but none may hang, succeed with wrong data, or touch a buffer afterwards.
func checkMidway(c *check) {
	random := c.random()
	c.repeat(c.trimmed(18, 3), 3*time.Second, func(round int) {
		c.closingAfter(func() {
			victim, how := random.IntN(c.size), interruptions[round%len(interruptions)]
			delay := time.Duration(random.Int64N(int64(100 * time.Microsecond << (round / len(interruptions) * 2))))
			c.doing("rank %d %s after %v", victim, how.what, delay)
			newGroup := c.fresh
			if round%2 == 1 {
				newGroup = c.freshAndUsed
			}
			calls := c.prepareCalls(victim, newGroup)
			c.barrier()
			c.promptly(c.runAll(calls, func(p preparedCall) {
				ctx, cancel := context.WithCancel(c.ctx)
				defer cancel()
				struck := p.start(func(k *check) {
					if c.rank == victim {
						time.Sleep(delay)
						how.strike(k, cancel)
					}
				})
				if err := p.tryCall(ctx, p.call); err != nil && !declined(err) {
					p.b.Abort(aborting.cause(p.rank, err))
				}
				struck()
			}))
			c.requireLeftAlone(calls)
		})
	})
}

// checkClosingAtOnce has each rank close as soon as its own call has returned. A slower rank must not need it any more.
func checkClosingAtOnce(c *check) {
	for _, late := range []int{0, c.size - 1} {
		c.closingAfter(func() {
			c.doing("every rank closing as soon as its call has returned, and rank %d being late", late)
			calls := c.prepareCalls(late, c.fresh)
			c.barrier()
			if c.rank == late {
				time.Sleep(settleTime)
			}
			c.runAll(calls, func(p preparedCall) {
				err := p.tryCall(c.ctx, p.call)
				p.require(err == nil || declined(err), ruleLastWords, "%v", err)
				p.end(closing)
			})()
			c.requireLeftAlone(calls)
		})
	}
}
