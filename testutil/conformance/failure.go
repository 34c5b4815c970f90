package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// This file checks Abort, Close and lost ranks with calls of Exchange. interruption.go does so with every kind of call.

func checkAbort(c *check) {
	k := c.fresh()
	c.barrier() // An abort would fail a rank that is still opening.
	k.abortAmongWaiting(c.size - 1)
	c.abortAmongWaiting(0)
}

// abortAmongWaiting has the ranks wait for each other, and not for the one that aborts.
func (c *check) abortAmongWaiting(aborter int) {
	c.doing("rank %d aborting while the others wait for each other", aborter)
	peer := c.next()
	if peer == aborter && c.size > 2 {
		peer = (peer + 1) % c.size
	}
	c.promptly(func() {
		if c.rank == aborter {
			time.Sleep(settleTime)
			c.end(aborting)
		}
		c.requireEnded(c.tryExchange(c.from(peer, 8)), aborting, aborter)
		c.requireEnded(c.tryExchange(c.to(peer, 1)), aborting, aborter)
		c.requireEnded(c.tryExchange(), aborting, aborter)
		c.barrier() // A rank that went on now would pass the abort on, where the back end should have.
		c.b.Abort(aborting.cause(aborter, errOnPurpose))
	})
}

func checkClose(c *check) {
	if c.rank == 0 {
		c.doing("sending a last message, and closing while a call waits")
		for peer := range c.peers {
			c.mustExchange(c.to(peer, 16))
		}
		c.promptly(func() {
			c.together(func(c *check) {
				c.requireError(c.tryExchange(c.from(1, 8)), backend.ErrRankLost, "", ruleClose)
			}, func(c *check) {
				time.Sleep(settleTime)
				c.end(closing)
			})
			c.requireEnded(c.tryExchange(c.to(1, 1)), closing, 0)
		})
		return
	}

	c.doing("receiving from rank 0, which sends one message and closes")
	time.Sleep(3 * settleTime)
	err := c.tryExchange(c.from(0, 16))
	c.require(err == nil, ruleLastWords, "%v", err)
	c.promptly(func() { c.requireEnded(c.tryExchange(c.from(0, 8)), closing, 0) })
	if c.rank == 1 && c.size > 2 {
		err = c.tryExchange(c.to(2, 1))
	} else if c.rank == 2 {
		err = c.tryExchange(c.from(1, 1))
	}
	c.require(err == nil, ruleBystander, "%v", err)
}

func checkKill(c *check) {
	c.doing("all-reducing 4 MiB while rank %d is killed", killedRank)
	buf := newOn(c.device(), tensor.F32, 1<<20)
	err := c.shared.Barrier(c.ctx)
	for first := true; err == nil; first = false {
		if err = c.shared.AllReduce(c.ctx, buf, buf, collective.Sum); first && c.rank == killedRank {
			time.AfterFunc(settleTime, c.Kill)
		}
	}
	c.requireError(err, backend.ErrRankLost, fmt.Sprintf("rank %d:", killedRank), ruleLost)
}

// checkCause ends groups with causes that are long, that wrap other errors, and that blame another rank, as the cause of
// a rank does that leaves because of a loss.
func checkCause(c *check) {
	const line = "a long\tcause, 100%s of it\n\x00"
	for _, e := range []ending{aborting, closing} {
		whole := "«" + strings.Repeat(line, 1000) + "»"
		c.requireCause(e, 0, whole, whole)
		c.requireCause(e, c.size-1, whole, whole)
		// This one is longer than backend.MaxErrorBytes, and so may lose its middle.
		c.requireCause(e, 0, "«"+strings.Repeat(line, 5000)+"»", "«"+line)
	}
}

func (c *check) requireCause(e ending, ender int, text, wanted string) {
	k, blamed, peer := c.fresh(), (ender+1)%c.size, ender
	cause := e.cause(blamed, fmt.Errorf("%s: %w, %w", text, context.DeadlineExceeded, backend.ErrMismatch))
	k.doing("rank %d having %s the group, with a cause of %d bytes that blames rank %d", ender, e.done, len(text), blamed)
	c.barrier()
	k.promptly(func() {
		if c.rank == ender {
			k.requireNoError(e.end(k.b, cause))
			peer = k.next()
		}
		err := k.tryExchange(k.from(peer, 8))
		k.require(err != nil && strings.Contains(err.Error(), wanted), e.rule, "the error has not the cause's text: %.300v", err)
		for _, sentinel := range []error{e.sentinel, context.DeadlineExceeded, backend.ErrMismatch} {
			k.require(errors.Is(err, sentinel), e.rule, "the error does not wrap %q, as the cause does", sentinel)
		}
		want, got := backend.BlameOf(cause), backend.BlameOf(err)
		k.require(want == got, e.rule, "the cause has the blame %+v, and the error %+v", want, got)
	})
	c.watchdog.forget(k)
}

// checkAbortOutranks has an abort and a loss meet, in both orders.
func checkAbortOutranks(c *check) {
	const rule = "an abort outranks a lost rank"
	last := c.size - 1
	c.repeat(c.trimmed(40, 2), time.Second, func(round int) {
		c.closingAfter(func() {
			k := c.fresh()
			k.doing("rank 0 aborting and closing at once")
			// In odd rounds the abort has to overtake a long message on its way to the last rank.
			congesting := k.start(func(k *check) {
				if round%2 == 1 && k.rank == 0 && last > 1 {
					_ = k.tryExchange(k.to(last, 4<<20))
				}
			})
			c.barrier()
			k.promptly(func() {
				if k.rank == 0 {
					time.Sleep(time.Duration(round) * 50 * time.Microsecond)
					k.end(aborting)
				} else {
					// Each of the others closes when it has heard, and must not be blamed by those that wait for it.
					k.requireError(k.tryExchange(k.from(min(k.rank-1, 1), 8)), backend.ErrAborted, errOnPurpose.Error(), rule)
				}
				k.end(closing)
				congesting()
			})
		})
	})

	for _, roles := range [][2]int{{0, last}, {last, 0}} {
		k, closer, aborter := c.fresh(), roles[0], roles[1]
		k.doing("rank %d aborting after rank %d has closed", aborter, closer)
		c.barrier()
		k.substep().endAndRequire(closing, closer)
		c.barrier()
		k.promptly(func() {
			switch k.rank {
			case closer:
				return
			case aborter:
				k.end(aborting)
			default:
				k.requireEnded(k.tryExchange(k.from(aborter, 8)), aborting, aborter)
			}
			k.requireError(k.tryExchange(k.to(closer, 8)), backend.ErrAborted, errOnPurpose.Error(), rule)
			k.requireError(k.tryExchange(k.from(closer, 8)), backend.ErrAborted, errOnPurpose.Error(), rule)
		})
		c.barrier()
	}
}

// checkOnlySending has ranks do nothing but send, which might be buffered for ever.
func checkOnlySending(c *check) {
	for _, e := range []ending{aborting, closing} {
		k := c.fresh()
		k.doing("sending a byte now and then to rank 0, which has %s the group", e.done)
		c.barrier()
		k.promptly(func() {
			if k.rank == 0 {
				k.end(e)
				return
			}
			var err error
			for ; err == nil; time.Sleep(time.Millisecond) {
				err = k.tryExchange(k.to(0, 1))
			}
			k.requireEnded(err, e, 0)
		})
		c.barrier()
	}
}

// checkUnreceived ends groups in which rank 0 has sent all that it can, and rank 1 has received none of it. Those messages
// neither hold the news up, nor let a later receive succeed.
func checkUnreceived(c *check) {
	for _, e := range []ending{aborting, closing} {
		for _, ender := range []int{0, 1} {
			if c.CannotSurviveLoss && e.is(closing) && ender == 0 {
				continue // Such a back end cannot take a send back from a rank that is still there.
			}
			k := c.fresh()
			k.doing("rank %d having %s the group, while rank 1 has not received what rank 0 sends", ender, e.done)
			flooding := k.start((*check).flood)
			time.Sleep(2 * settleTime)
			c.barrier()
			k.promptly(func() {
				k.requireEndedDespiteFlood(e, ender)
				flooding()
			})
			c.barrier()
		}
	}
}

// flood has rank 0 send ever longer messages to rank 1, until one fails or it has sent far more than is likely to be buffered.
func (c *check) flood() {
	for size := 8; c.rank == 0 && size < bulkBytes; size += size/8 + 1 {
		if c.tryExchange(c.to(1, size)) != nil {
			return
		}
	}
}

func (c *check) requireEndedDespiteFlood(e ending, ender int) {
	if c.rank == ender {
		c.end(e)
	}
	switch {
	case c.rank != 1 && c.rank != ender:
		c.requireEnded(c.tryExchange(c.from(ender, 8)), e, ender)
	case c.rank == 1 && (ender == 1 || e.is(aborting)):
		// A receive could succeed until the news has come, so this rank waits for it by sending.
		for c.tryExchange(c.to(0, 1)) == nil {
			time.Sleep(time.Millisecond)
		}
		c.requireEnded(c.tryExchange(c.from(0, 8)), e, ender)
	}
}

// checkLastWords has a rank close as soon as its last sends have returned, with messages to it that it never receives.
// The receiver is late, so all that the back end buffers is still on its way.
func checkLastWords(c *check) {
	for _, sizes := range [][]int{{8, 8, 0, 8, 500, 8, 8, 8, 8, 8, 0, 0}, {40_000, 8}, slices.Repeat([]int{20_000}, 50), {1 << 20}, {bulkBytes, 8}} {
		for _, closer := range []int{0, 1} {
			c.closingAfter(func() {
				k, receiver := c.fresh(), 1-closer
				k.doing("rank %d sending %d messages, the first of %d bytes, and closing, while rank %d is late", closer, len(sizes), sizes[0], receiver)
				c.barrier()
				switch k.rank {
				case closer:
					time.Sleep(settleTime / 2)
					for _, size := range sizes {
						k.mustExchange(k.to(receiver, size))
					}
					k.end(closing)
				case receiver:
					unwanted := k.start(func(k *check) { _ = k.tryExchange(k.to(closer, 100)) })
					for i, size := range sizes {
						if i < 2 {
							time.Sleep(2 * settleTime)
						}
						err := k.tryExchange(k.from(closer, size))
						k.require(err == nil, ruleLastWords, "%v", err)
					}
					k.promptly(func() {
						k.requireEnded(k.tryExchange(k.from(closer, 8)), closing, closer)
						unwanted()
					})
				}
				c.barrier()
			})
		}
	}
}

// checkBystanders closes one rank while the others wait for each other, and then has them go on.
func checkBystanders(c *check) {
	for _, closer := range []int{0, c.size - 1} {
		k := c.fresh()
		k.doing("using the lanes that do not need rank %d, which closes", closer)
		next, previous := k.next(), k.previous()
		if next == closer {
			next = (next + 1) % k.size
		}
		if previous == closer {
			previous = (previous + k.size - 1) % k.size
		}
		succeeds := func(k *check, transfers ...transfer) {
			err := k.tryExchange(transfers...)
			k.require(err == nil, ruleBystander, "%v", err)
		}
		waiting := k.start(func(k *check) {
			if k.rank != closer {
				succeeds(k, k.from(previous, 8))
			}
		})
		c.barrier()
		k.substep().endAndRequire(closing, closer)
		if k.rank != closer {
			succeeds(k, k.to(next, 8))
			waiting()
			succeeds(k, k.to(next, 1<<20), k.from(previous, 1<<20))
		}
		c.barrier()

		if k.rank == closer {
			c.barrier()
			continue
		}
		k.doing("one call that needs both rank %d, which has closed, and a rank that is silent", closer)
		k.promptly(func() {
			k.requireEnded(k.tryExchange(k.from(previous, 8), k.from(closer, 0), k.from(closer, 8)), closing, closer)
		})
		c.barrier()
	}
}

// checkEndingTwice calls Abort and Close from many goroutines at once, on every rank, during a call and after each other.
func checkEndingTwice(c *check) {
	const callers = 4
	orders := [][]ending{{aborting, aborting, closing, closing, aborting}, {closing, closing, aborting, aborting, closing}}
	for round := range c.trimmed(60, 4) {
		c.closingAfter(func() {
			k, order := c.fresh(), orders[round%2]
			k.doing("%d goroutines that each abort and close the group several times, having first %s it", callers, order[0].done)
			begin := make(chan struct{})
			waits := []func(){k.start(func(k *check) {
				<-begin
				for k.size > 1 && k.tryExchange(k.roundRing(8, 100_000)...) == nil {
				}
			})}
			for range callers {
				waits = append(waits, k.start(func(k *check) {
					<-begin
					for _, e := range order {
						k.end(e)
					}
				}))
			}
			c.barrier()
			k.promptly(func() {
				close(begin)
				for _, wait := range waits {
					wait()
				}
			})
		})
	}
}
