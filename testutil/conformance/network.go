package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/testutil/internal/sockets"
	"github.com/varflow/varflow/testutil/internal/wiretap"
)

// This file does to a back end's connections what a network may do.

// watchSockets returns the sockets that the ranks open from now on, which can only be the back end's.
func (c *check) watchSockets() sockets.Later {
	if c.member.placement == asRanks && c.Kill == nil {
		c.skip("it needs a process that has nothing else to do, to tell the back end's sockets from others")
	}
	c.barrier()
	later, err := sockets.FromNow()
	if err != nil {
		c.skip("it needs Linux, to find the back end's sockets")
	}
	c.barrier()
	return later
}

// skipWithoutNetwork must follow the first messages, since a back end may connect only then.
func (c *check) skipWithoutNetwork(later sockets.Later) {
	c.barrier()
	if !c.onAnyRank(len(later.Endpoints()) > 0) {
		c.skip("the back end has no connection on an IP network")
	}
}

// checkSevered ends the connections with no goodbye, which is all that a rank sees of a peer that dies.
func checkSevered(c *check) {
	later := c.watchSockets()
	c.open(c.ctx, c.swap)
	c.requireLossNoticed("the connections having ended without Close", ruleLost, func() {
		if !c.onAnyRank(later.Sever() > 0) {
			c.skip("the back end has no connections")
		}
	})
}

// peerTimeout is short enough to wait for, and long enough for heartbeats on a busy machine. In whole seconds it is 0.
const peerTimeout = 950 * time.Millisecond

// checkSilence has the connections drop everything, which is all that a rank sees of a peer whose machine dies.
func checkSilence(c *check) {
	const rule = "a rank that is silent for Job.PeerTimeout counts as dead"
	later := c.watchSockets()
	defer later.Restore()
	c.member.job.PeerTimeout = peerTimeout
	opening, opened := context.WithCancel(c.ctx)
	c.open(opening, c.swap)
	opened()
	c.swapAll(8)
	c.skipWithoutNetwork(later)

	c.requireLossNoticed(fmt.Sprint("the network having fallen silent, with a PeerTimeout of ", peerTimeout), rule, func() {
		if err := later.Silence(); err != nil {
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
		k.on(k.group).swapAll(8)
		return k
	}
	// In the splits the late rank has another number.
	stages := c.stages(late, func() *check { return used(c.fresh()) })
	stages = append(stages, c.stages(0, func() *check { return used(c.split(reversed(everyone(c.size)))) })...)
	first := c.on(c.group)
	stages = append(stages, stage{check: first, call: first.exchange(first.withAll(8)...)})

	play := func() func() {
		return c.play(stages, func(s stage) {
			err := s.attempt(c.ctx, s.call)
			s.requireFailure(err, false, backend.ErrRankLost, "", rule)
			if err != nil && !declined(err) && c.size == 2 {
				blamed := backend.BlameOf(err).LostRank
				s.require(blamed == s.next(), rule, "the error does not blame rank %d of its group: %v", s.next(), err)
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

// openTapped opens the group with a relay in front of each listener, and returns its own start-up data too. Everything is
// closed after fn.
func (c *check) openTapped(tap *wiretap.Tap, fn func(startUp [][]byte)) {
	defer tap.Close()
	var startUp [][]byte
	c.doing("opening through a relay")
	ctx, cancel := context.WithTimeout(c.ctx, c.promptTimeout())
	defer cancel()
	g, err := c.tryOpen(ctx, func(ctx context.Context, mine []byte) ([][]byte, error) {
		startUp = append(startUp, append([]byte(nil), mine...))
		return c.swap(ctx, tap.Divert(mine))
	})
	if err != nil && tap.PieceBytes == 0 {
		c.skip("the back end does not open through a relay: %v", err) // It may have signed its addresses.
	}
	c.works(err)
	c.group = g
	fn(startUp)
	c.barrier()
	c.closeAllBut(0)
	c.barrier()
}

// checkFragments has every read of a socket return less than was written.
func checkFragments(c *check) {
	tap := &wiretap.Tap{PieceBytes: 3}
	c.openTapped(tap, func([][]byte) {
		c.swapAll(8)
		if !c.onAnyRank(len(tap.Streams()) > 0) {
			c.skip("the back end's start-up data has no TCP address as text")
		}
		c.doing("over connections that deliver a few bytes at a time")
		k := c.on(c.group)
		k.swapAll(1, 0, 100, 70_000)
		k.tour()
		c.barrier()
		k.endAndRequire(aborting, 0)
	})
}
