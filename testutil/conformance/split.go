package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

const ruleIndependent = "a group and its splits are independent"

// splitOff makes a group of these ranks of c, and returns nil on the others.
func (c *check) splitOff(ranks []int) *check {
	if !slices.Contains(ranks, c.rank) {
		ranks = nil
	}
	return c.split(ranks)
}

// rotated is an order that, unlike the reverse, is not its own inverse.
func rotated(ranks []int) []int { return slices.Concat(ranks[1:], ranks[:1]) }

func checkSplit(c *check) {
	only := func(keep func(rank int) bool) []int {
		return slices.DeleteFunc(everyone(c.size), func(rank int) bool { return !keep(rank) })
	}
	for _, ranks := range [][]int{
		reversed(everyone(c.size)),
		reversed(only(func(rank int) bool { return rank%2 == c.rank%2 })),
		reversed(everyone(c.size)[1:]),
		rotated(everyone(c.size)),
		only(func(rank int) bool { return rank/2 == c.rank/2 }),
		{c.rank},
		nil,
		everyone(c.size - 1),
		everyone(c.size),
	} {
		c.doing("splitting off the ranks %v", ranks)
		c.closingAfter(func() {
			if child := c.splitOff(ranks); child != nil {
				c.requireOwnLanes(child, ranks)
				child.tour()
			}
		})
	}
	c.tour()
}

// requireOwnLanes sends to the same rank through the parent and then through the child, and receives the other way round.
func (c *check) requireOwnLanes(child *check, ranks []int) {
	if child.size == 1 {
		return
	}
	c.together(
		func(c *check) { c.mustExchange(c.to(ranks[child.next()], 16)) },
		func(c *check) {
			time.Sleep(settleTime / 4)
			c.on(child.group).mustExchange(child.to(child.next(), 16))
		},
		func(c *check) {
			c.on(child.group).mustExchange(child.from(child.previous(), 16))
			c.mustExchange(c.from(ranks[child.previous()], 16))
		})
}

// checkNestedSplits splits splits, in new orders and with fewer ranks, and asks each rank who it is in the job.
func checkNestedSplits(c *check) {
	random := c.random()
	for range c.trimmed(4, 1) {
		c.closingAfter(func() {
			parent, jobRanks := c, everyone(c.size)
			for depth, size := range []int{c.size, c.size, max(c.size-1, 1), max(c.size-2, 1)} {
				ranks := random.Perm(len(jobRanks))[:size]
				var childJobRanks []int
				for _, rank := range ranks {
					childJobRanks = append(childJobRanks, jobRanks[rank])
				}
				jobRanks = childJobRanks
				if parent == nil {
					continue // This rank has been left out, but draws the same random numbers as the others.
				}
				parent.doing("splitting off its ranks %v at depth %d", ranks, depth+1)
				if parent = parent.splitOff(ranks); parent != nil {
					parent.requireMembers(jobRanks)
					parent.tour()
				}
			}
		})
	}
}

// requireMembers requires that the group consists of these ranks of the job, in this order.
func (c *check) requireMembers(jobRanks []int) {
	var transfers []transfer
	for peer := range c.peers {
		transfers = append(transfers,
			transfer{peer, true, c.noise(8, jobRanks[c.rank], jobRanks[peer])},
			transfer{peer, false, c.noise(8, jobRanks[peer], jobRanks[c.rank])})
	}
	greeting := c.exchange(transfers...)
	for _, b := range greeting.buffers {
		if b.rule == ruleDelivery {
			b.rule = ruleSplit
		}
	}
	c.mustCall(greeting)
}

// family returns c, two splits of it with the same ranks, and a split of each of those, with their names.
func (c *check) family() (members []*check, names []string) {
	c.doing("making two splits, and a split of each")
	first, second := c.split(everyone(c.size)), c.split(everyone(c.size))
	members = []*check{c, first, second, first.split(rotated(everyone(c.size))), second.split(rotated(everyone(c.size)))}
	return members, []string{"the parent", "the first split", "the second split", "the split of the first", "the split of the second"}
}

// checkSplitsTogether uses a whole family at once, and each rank starts on its groups in another order.
func checkSplitsTogether(c *check) {
	members, names := c.family()
	c.doing("using five related groups at once")
	var uses []func(*check)
	for i, member := range members {
		uses = append(uses, func(k *check) {
			time.Sleep(time.Duration((i+2*c.rank)%len(members)) * settleTime / 4)
			k.doing("on %s", names[i])
			k = k.on(member.group)
			for range c.trimmed(10, 2) {
				k.tour()
			}
			if !c.CannotSurviveLoss { // MPI may deadlock in splits that its ranks start in different orders.
				k.split(reversed(everyone(c.size))).tour()
			}
		})
	}
	c.together(uses...)
}

// checkBlockedSplits uses each group of a family while long messages wait on all the others, as they would for a window
// or a connection that the groups share.
func checkBlockedSplits(c *check) {
	members, names := c.family()
	for free := range 2 {
		c.doing("using %s, while rank 1 has not received what rank 0 sends on the related groups", names[free])
		blocked := slices.Delete(slices.Clone(members[:3]), free, free+1)
		onEach := func(rank int, message func(k *check) transfer) (wait func()) {
			var calls []func(*check)
			for _, k := range blocked {
				calls = append(calls, func(c *check) {
					if c.rank == rank {
						c.on(k.group).mustExchange(message(k))
					}
				})
			}
			return c.start(func(c *check) { c.together(calls...) })
		}
		sending := onEach(0, func(k *check) transfer { return k.to(1, bulkBytes) })
		time.Sleep(2 * settleTime)
		c.on(members[free].group).tour()
		c.barrier()
		onEach(1, func(k *check) transfer { return k.from(0, bulkBytes) })()
		sending()
	}
}

// checkLeavingSplit has a rank give up at a random moment of a split, or just after it. The others must not wait for a
// connection that it will never make.
func checkLeavingSplit(c *check) {
	start := time.Now()
	c.split(everyone(c.size))
	splitTime, random := time.Since(start), c.random()
	c.repeat(c.trimmed(200, 6), time.Second, func(round int) {
		c.closingAfter(func() {
			k, leaver, delay := c.fresh(), round%c.size, time.Duration(random.Float64()*1.2*float64(splitTime))
			k.doing("rank %d leaving during a split, or before it uses the new group", leaver)
			c.barrier()
			k.promptly(func() { k.splitWhileLeaving(leaver, delay) })
			c.barrier()
		})
	})
}

func (c *check) splitWhileLeaving(leaver int, delay time.Duration) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	if c.rank == leaver {
		defer time.AfterFunc(delay, cancel).Stop()
	}
	child, err := c.trySplit(ctx, everyone(c.size))
	switch {
	case err != nil:
		c.end(closing)
	case c.rank == leaver:
		child.end(closing)
		c.end(closing)
	default:
		child.require(child.tryExchange(child.to(leaver, 8), child.from(leaver, 8)) != nil, ruleClose, "it returned nil")
	}
}

// checkSplitsApart ends one group of a family, while a call waits on each of the others.
func checkSplitsApart(end ending) func(*check) {
	return func(c *check) {
		for _, victim := range []int{0, 1, 3} {
			for _, ender := range []int{0, c.size - 1} {
				c.closingAfter(func() { c.fresh().endOneOfFamily(end, victim, ender) })
			}
		}
		if c.member.placement == asRanks && !c.CannotSurviveLoss {
			c.endOneOfFamily(end, 0, 0) // The others were splits themselves, and the first group may own what they share.
		}
	}
}

// checkSiblings ends one of the groups that a single Split has made, and goes on with the other.
func checkSiblings(c *check) {
	for _, e := range []ending{aborting, closing} {
		for victims := range 2 {
			c.closingAfter(func() {
				c.doing("splitting into even and odd ranks, of which the %s are then %s", []string{"even", "odd"}[victims], e.done)
				half := c.split(slices.DeleteFunc(everyone(c.size), func(rank int) bool { return rank%2 != c.rank%2 }))
				c.barrier()
				if c.rank%2 == victims {
					half.endAndRequire(e, 0)
					half.end(closing)
				}
				c.barrier()
				time.Sleep(settleTime / 2)
				if c.rank%2 != victims {
					err := half.tryExchange(half.withAll(8)...)
					half.require(err == nil, ruleIndependent, "%v", err)
					half.tour()
				}
			})
		}
	}
}

func (c *check) endOneOfFamily(end ending, victim, ender int) {
	members, names := c.family()
	c.doing("%s being %s by its rank %d", names[victim], end.done, ender)
	others := slices.Delete(slices.Clone(members), victim, victim+1)
	var waits []func()
	for _, other := range others {
		waits = append(waits, c.start(func(c *check) {
			c.doing("waiting for a message on %s", names[slices.Index(members, other)])
			err := c.on(other.group).tryExchange(other.from(other.previous(), 8))
			c.require(err == nil, ruleIndependent, "%v", err)
		}))
	}
	c.barrier()
	ended := c.on(members[victim].group)
	ended.endAndRequire(end, ender)
	c.barrier()
	c.requireNoError(ended.b.Close(backend.Lost(ended.rank, errOnPurpose)))
	c.barrier()

	for _, other := range others {
		err := c.on(other.group).tryExchange(other.to(other.next(), 8))
		c.require(err == nil, ruleIndependent, "%v", err)
	}
	for _, wait := range waits {
		wait()
	}
	for _, other := range others {
		k := c.on(other.group)
		k.doing("then using %s", names[slices.Index(members, other)])
		k.substep().tour()
	}

	// The survivors can still be split, and still pass their own failures on.
	survivor := c.on(others[0].group)
	survivor.split(everyone(c.size)).tour()
	c.barrier()
	survivor.endAndRequire(aborting, ender)
	c.on(others[1].group).endAndRequire(closing, ender)
	c.barrier()
}
