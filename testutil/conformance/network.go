package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/testutil/internal/sockets"
	"github.com/varflow/varflow/testutil/internal/wiretap"
)

// This file does to a back end's connections what a network may do.

// ownsProcess tells whether the process does nothing but run the case. One that may be killed has said so.
func (c *check) ownsProcess() bool { return c.member.placement == asGoroutines || c.Kill != nil }

// watchSockets returns the sockets that the ranks open from now on, which can only be the back end's.
func (c *check) watchSockets() sockets.Set {
	if !c.ownsProcess() {
		c.skip("it needs a process that has nothing else to do, to tell the back end's sockets from others")
	}
	c.barrier()
	newSockets, err := sockets.OpenedFromNow()
	if err != nil {
		c.skip("it needs Linux, to find the back end's sockets")
	}
	c.barrier()
	return newSockets
}

// skipWithoutNetwork must follow the first messages, since a back end may connect only then.
func (c *check) skipWithoutNetwork(newSockets sockets.Set) {
	c.barrier()
	if !c.onAnyRank(len(newSockets.Endpoints()) > 0) {
		c.skip("the back end has no connection on an IP network")
	}
}

// checkSevered ends the connections with no goodbye, which is all that a rank sees of a peer that dies.
func checkSevered(c *check) {
	newSockets := c.watchSockets()
	c.open(c.ctx, c.swap)
	c.requireLossNoticed("the connections having ended without Close", ruleLost, func() {
		if !c.onAnyRank(newSockets.Sever() > 0) {
			c.skip("the back end has no connections")
		}
	})
}

// peerTimeout is short enough to wait for, and long enough for heartbeats on a busy machine.
// It is under a second, so a back end that rounds it down to whole seconds takes it for 0.
const peerTimeout = 950 * time.Millisecond

// checkSilence has the connections drop everything, which is all that a rank sees of a peer whose machine dies.
func checkSilence(c *check) {
	const rule = "a rank that is silent for Job.PeerTimeout counts as dead"
	newSockets := c.watchSockets()
	defer newSockets.Restore()
	c.member.job.PeerTimeout = peerTimeout
	opening, opened := context.WithCancel(c.ctx)
	c.open(opening, c.swap)
	opened()
	c.exchangeWithAll(8)
	c.skipWithoutNetwork(newSockets)

	c.requireLossNoticed(fmt.Sprint("the network having fallen silent, with a PeerTimeout of ", peerTimeout), rule, func() {
		if err := newSockets.Silence(); err != nil {
			c.skip("%v", err)
		}
	})
	c.doing("closing, with the network silent")
	c.promptly(func() { c.closeAllBut(0) })
	c.barrier()
}

// requireLossNoticed damages the network while the ranks wait for the last one, which then makes its calls too. A call may
// succeed, if the back end has connected again or has another way. Otherwise it has to fail soon, and blame a peer.
func (c *check) requireLossNoticed(what, rule string, damage func()) {
	c.doing("%s", what)
	late := c.size - 1
	used := func(k *check) *check {
		k.substep().exchangeWithAll(8)
		return k
	}
	// In the splits the late rank has another number.
	calls := c.prepareCalls(late, func() *check { return used(c.fresh()) })
	calls = append(calls, c.prepareCalls(0, func() *check { return used(c.split(reversed(everyone(c.size)))) })...)
	first := c.substep()
	calls = append(calls, preparedCall{check: first, call: first.exchange(first.withAll(8)...)})

	play := func() func() {
		return c.runAll(calls, func(p preparedCall) {
			err := p.tryCall(c.ctx, p.call)
			p.requireFailure(err, false, backend.ErrRankLost, "", rule)
			if err != nil && !declined(err) && c.size == 2 {
				blamed := backend.BlameOf(err).LostRank
				p.require(blamed == p.next(), rule, "the error does not blame rank %d of its group: %v", p.next(), err)
			}
		})
	}
	c.barrier()
	var wait func()
	if c.rank != late {
		wait = play()
	}
	time.Sleep(settleTime)
	c.barrier()
	damage()
	c.barrier()
	if c.rank == late {
		wait = play()
	}
	c.promptly(wait)
	c.barrier()
}

// withTap opens the group with a relay in front of each listener. fn also gets the data that this rank has given to Swap.
func (c *check) withTap(fn func(tap *wiretap.Tap, startUp [][]byte)) {
	tap := new(wiretap.Tap)
	defer tap.Close()
	g, startUp, err := c.openThrough(tap)
	if err != nil {
		c.skip("the back end does not open through a relay: %v", err) // It may have signed its addresses.
	}
	c.group = g
	fn(tap, startUp)
	c.barrier()
	c.closeAllBut(0)
	c.barrier()
}

func (c *check) openThrough(tap *wiretap.Tap) (g *group, startUp [][]byte, err error) {
	c.substep().doing("opening through a relay")
	ctx, cancel := context.WithTimeout(c.ctx, c.promptTimeout())
	defer cancel()
	g, err = c.tryOpen(ctx, func(ctx context.Context, mine []byte) ([][]byte, error) {
		startUp = append(startUp, slices.Clone(mine))
		return c.swap(ctx, tap.Divert(mine))
	})
	return g, startUp, err
}

// skipUnlessRelayed must follow the first messages, since a back end may connect only then.
func (c *check) skipUnlessRelayed(tap *wiretap.Tap) {
	if !c.onAnyRank(len(tap.Streams()) > 0) {
		c.skip("the back end's start-up data has no TCP address as text, so the kit cannot relay its connections")
	}
}

// checkFragments has every read of a socket return less than was written. It first opens through a relay that leaves the
// bytes alone, to tell a back end that cannot be relayed from one whose handshake fails on a short read.
func checkFragments(c *check) {
	c.withTap(func(tap *wiretap.Tap, _ [][]byte) {
		c.exchangeWithAll(8)
		c.skipUnlessRelayed(tap)
		tap.Fragment(3)
		c.doing("over connections that deliver a few bytes at a time")
		k := c.substep()
		if c.member.placement == asGoroutines {
			g, _, err := c.openThrough(tap)
			c.requireNoError(err)
			k = c.on(g)
		}
		k.exchangeWithAll(1, 0, 100, 70_000)
		k.tour()
		c.barrier()
		k.endAndRequire(aborting, 0)
	})
}
