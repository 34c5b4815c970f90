package conformance

import (
	"slices"
	"time"
)

// This file checks that no message waits for one on another lane.

// checkConcurrency gives each lane a goroutine. The senders batch what the receivers take one by one, and a rank's
// sends start only when its receives are under way.
func checkConcurrency(c *check) {
	const count = 30
	size := func(i int) int { return 1 + i*i*i }
	c.doing("one call on each lane at once, for %d messages", count)
	var lanes []func(*check)
	for peer := range c.peers {
		lanes = append(lanes, func(c *check) {
			time.Sleep(settleTime)
			for i := 0; i < count; i += 2 {
				c.mustExchange(c.to(peer, size(i)), c.to(peer, size(i+1)))
			}
		}, func(c *check) {
			for i := range count {
				c.mustExchange(c.from(peer, size(i)))
			}
		})
	}
	c.together(lanes...)
}

// checkProgress has a hub make one call with all its lanes, while its peers serve them one at a time, in every order. The
// hub hangs if it finishes one message before it starts another.
func checkProgress(c *check) {
	for _, hub := range []int{0, c.size - 1} {
		spokes := slices.DeleteFunc(everyone(c.size), func(rank int) bool { return rank == hub })
		for _, hubSendsFirst := range []bool{true, false} {
			c.serveInTurn(hub, spokes, hubSendsFirst, false)
			slices.Reverse(spokes)
			c.serveInTurn(hub, spokes, hubSendsFirst, false)
		}
		c.serveInTurn(hub, spokes, hub == 0, true)
	}
}

// serveInTurn has each spoke wait for a token from the one before it, and then use its two lanes with the hub one after the
// other. With manyCalls, the hub makes a call for each lane, of which all but one are blocked at any time.
func (c *check) serveInTurn(hub int, spokes []int, hubSendsFirst, manyCalls bool) {
	// Only the spokes at the ends get more than is buffered, so that the hub's memory does not grow with the group.
	size := func(spoke int) int {
		if spoke == spokes[0] || spoke == spokes[len(spokes)-1] {
			return c.trimmed(bulkBytes, 1<<20)
		}
		return 1000
	}
	if c.rank == hub {
		c.doing("waiting on all lanes at once, which the ranks %v serve in turn", spokes)
		var transfers []transfer
		for peer := range c.peers {
			transfers = append(transfers, c.to(peer, size(peer)), c.from(peer, size(peer)))
		}
		if manyCalls {
			c.moveSeparately(transfers, spokes[0])
		} else {
			c.mustExchange(transfers...)
		}
		c.barrier()
		return
	}

	c.doing("serving the lanes of rank %d in turn, in the order %v", hub, spokes)
	turn := slices.Index(spokes, c.rank)
	if turn > 0 {
		c.mustExchange(c.from(spokes[turn-1], 1))
	}
	transfers := []transfer{c.to(hub, size(c.rank)), c.from(hub, size(c.rank))}
	if hubSendsFirst {
		slices.Reverse(transfers)
	}
	c.mustExchange(transfers[0])
	c.mustExchange(transfers[1])
	if turn+1 < len(spokes) {
		c.mustExchange(c.to(spokes[turn+1], 1))
	}
	c.barrier()
}

// moveSeparately makes a call for each message. Those with one peer start last, when the others have had the time to take
// any lock that they share.
func (c *check) moveSeparately(transfers []transfer, latePeer int) {
	var calls []func(*check)
	for _, t := range transfers {
		exchange := c.exchange(t)
		calls = append(calls, func(c *check) {
			if t.peer == latePeer {
				time.Sleep(settleTime)
			}
			c.doing("with a call for each")
			c.mustCall(exchange)
		})
	}
	c.together(calls...)
}
