package conformance

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// pastUint16 is more than a counter of 16 bits holds.
const pastUint16 = 70_000

// checkManyRanks does a little of everything, since any of it may have a table, a mask or a tree that is too small.
// The work of a call grows with the square of the size, so the largest groups get only a sample.
func checkManyRanks(c *check) {
	const mostForAll = 17
	c.exchangeWithAll(16, 2<<20/(c.size*c.size))
	for _, k := range kinds {
		for _, s := range c.shapesForMany(k, c.size <= mostForAll && k.has(c.b)) {
			if k.reduces {
				c.reduceExactly(ruleResult)(k, s)
			} else {
				c.mustCall(c.collective(k, s))
			}
		}
	}

	spokes := everyone(c.size)[1:]
	c.serveInTurn(0, spokes, true, false)
	c.serveInTurn(0, reversed(spokes), false, false)

	c.doing("splitting into threes")
	first := c.rank / 3 * 3
	c.split(reversed(everyone(c.size)[first:min(first+3, c.size)])).tour()
	if c.size <= mostForAll {
		c.doing("splitting into one group in a new order")
		order := c.random().Perm(c.size)
		child := c.split(order)
		child.requireMembers(order)
		c.barrier()
		child.endAndRequire(closing, c.size-1)
	}
	c.barrier()
	c.abortAmongWaiting(c.size - 1)
}

// shapesForMany returns calls for a large group: a long one and a short one, and more if it is to be thorough.
func (c *check) shapesForMany(k kind, thorough bool) []shape {
	shapes := []shape{
		shape{dtype: tensor.F32, n: 100_000, parts: raggedParts, op: backend.Average, root: c.size - 1}.spreadOver(k, c.size),
		{dtype: tensor.I32, n: 12, root: c.size / 2},
	}
	if !thorough {
		return shapes
	}
	for i, n := range []int{1, c.size - 1, c.size + 1} {
		for j, op := range reduceOps {
			shapes = append(shapes, shape{dtype: dtypes[(i+j)%len(dtypes)], n: n, parts: partition(j), op: op, root: (5*i + j) % c.size})
		}
	}
	if k.reduces {
		// With many terms, an accumulator that is too narrow overflows or rounds.
		for _, op := range []backend.ReduceOp{backend.Sum, backend.Average} {
			for _, values := range []*dataset{c.edgeValues(tensor.U8, op), c.edgeValues(tensor.I64, op), c.halfValues(tensor.BF16, op)} {
				shapes = append(shapes, shape{dtype: values.dtype, n: 200, op: op, values: values})
			}
		}
	}
	return shapes
}

// checkManyCalls goes on until counters of messages and of collectives have wrapped.
func checkManyCalls(c *check) {
	const perRound = 1000
	c.repeat(pastUint16/perRound, 6*time.Second, func(round int) {
		c.doing("one message in each call, from call %d on", round*perRound)
		for i := range perRound {
			c.mustExchange(c.roundRing(1 + i%13)...)
		}
	})

	// The natives may share a counter or have one each, so they take turns first, and then the commonest goes on alone.
	natives := c.nativeKinds()
	if len(natives) == 0 {
		return
	}
	c.repeat(pastUint16/perRound+len(natives), 8*time.Second, func(round int) {
		k := natives[0]
		if round < len(natives) {
			k = natives[round]
		}
		for i := range perRound {
			c.mustCall(c.collective(k, shape{dtype: tensor.I32, n: 12, root: i % c.size}))
		}
	})
}

// checkVolume sends more bytes on one lane than a uint32 counts. Its two buffers are used again, which spares the collector.
func checkVolume(c *check) {
	const size, perRound = 1<<20 + 7, 128
	data := make([]byte, size)
	c.repeat(33, 8*time.Second, func(round int) {
		c.doing("messages of 1 MiB from rank 0 to rank 1, from the %d-th on", round*perRound)
		for range perRound {
			switch c.rank {
			case 0:
				fill(data, c.to(1, size).content)
				c.requireNoError(c.b.Exchange(c.ctx, []backend.Message{{Peer: 1, Data: data}}, nil))
			case 1:
				c.requireNoError(c.b.Exchange(c.ctx, nil, []backend.Message{{Peer: 0, Data: data}}))
				c.requireBytes(data, tensor.U8, c.from(0, size).content, ruleDelivery)
			}
		}
	})
}

func checkQueues(c *check) {
	c.fillAndDrain(c.trimmed(pastUint16, 3000), 8)
	c.fillAndDrain(c.trimmed(12_000, 300), 1000)
	c.fillAndDrain(c.trimmed(1500, 50), 60_000)
}

// fillAndDrain lets rank 0 get as far ahead as the back end allows, by up to count messages. Rank 1 then receives a few,
// and rank 0 sends more into a queue that is no longer quite full.
func (c *check) fillAndDrain(count, size int) {
	c.doing("%d messages of %d bytes, which rank 0 sends before rank 1 receives any, and then more", count, size)
	waves := []int{count, count / 10, count / 10}
	var sent atomic.Int64
	begin := make(chan struct{}, len(waves))
	sending := c.start(func(c *check) {
		for _, wave := range waves {
			select {
			case <-begin:
			case <-c.ctx.Done():
			}
			c.onRank(0, wave, func() {
				c.mustExchange(c.to(1, size))
				sent.Add(1)
			})
		}
	})
	receiver, queued := c.substep(), 0
	for i, wave := range waves {
		begin <- struct{}{}
		for seen := int64(-1); c.rank == 0 && seen < sent.Load(); time.Sleep(settleTime / 2) {
			seen = sent.Load()
		}
		c.barrier()
		queued += wave
		taken := []int{10, count / 2, queued}[i]
		receiver.onRank(1, taken, func() { receiver.mustExchange(c.from(0, size)) })
		queued -= taken
		c.barrier()
	}
	sending()
}

// onRank repeats a step on one rank, and keeps the watchdog informed.
func (c *check) onRank(rank, times int, step func()) {
	for i := 0; c.rank == rank && i < times; i++ {
		if i%1000 == 0 {
			c.doing("from message %d of %d on", i, times)
		}
		step()
	}
}

// checkBatches passes the limits of writev and of any table of requests. It stops early for a back end whose time grows
// faster than its batches.
func checkBatches(c *check) {
	counts := []int{17, 65, 257, 1025, 4097, 16_385, pastUint16}
	c.repeat(c.trimmed(len(counts), 4), time.Second, func(round int) {
		sizes := make([]int, counts[round])
		for i := range sizes {
			sizes[i] = i % 11 * 3
		}
		c.doing("%d short messages each way in one call", len(sizes))
		c.mustExchange(c.roundRing(sizes...)...)
	})
	c.doing("%d empty messages each way, in calls of 200", pastUint16)
	for range c.trimmed(pastUint16, 1000) / 200 {
		c.mustExchange(c.roundRing(make([]int, 200)...)...)
	}
	c.doing("300 messages of 64 KiB each way in one call")
	c.mustExchange(c.roundRing(slices.Repeat([]int{64 << 10}, 300)...)...)
}

// checkTraffic keeps all lanes busy with random sizes, batches and pauses, for the faults that need bad luck.
func checkTraffic(c *check) {
	const perRound = 400
	c.repeat(c.trimmed(60, 1), 3*time.Second, func(round int) {
		c.doing("random traffic on every lane at once, in round %d", round)
		lane := func(from, to int, next func(size int) transfer) func(*check) {
			return func(c *check) {
				sizes, habits := c.random(round, from, to), c.random(round, from, to, c.rank)
				var batch []transfer
				for i := range perRound {
					// Most messages are short, and in every other round all are.
					most := 1 << min(sizes.IntN(19), sizes.IntN(19), 6+round%2*12)
					batch = append(batch, next(sizes.IntN(most+1)))
					if habits.IntN(3) > 0 || i == perRound-1 {
						c.mustExchange(batch...)
						batch = nil
					}
					if habits.IntN(200) == 0 {
						time.Sleep(time.Duration(habits.IntN(2000)) * time.Microsecond)
					}
				}
			}
		}
		var lanes []func(*check)
		for peer := range c.peers {
			lanes = append(lanes,
				lane(c.rank, peer, func(size int) transfer { return c.to(peer, size) }),
				lane(peer, c.rank, func(size int) transfer { return c.from(peer, size) }))
		}
		c.together(lanes...)

		// Here a rank's calls follow each other with nothing between, so a wake-up that is lost is not made good.
		c.doing("a message and its answer in turn, in round %d", round)
		for i := 0; i < perRound && c.rank < 2; i++ {
			if i%2 == c.rank {
				c.mustExchange(c.to(1-c.rank, 8))
			} else {
				c.mustExchange(c.from(1-c.rank, 8))
			}
		}
		random := c.random(round)
		for _, k := range c.nativeKinds() {
			for range 20 {
				s := shape{dtype: dtypes[random.IntN(len(dtypes))], n: 1 + random.IntN(1<<random.IntN(14)), parts: partition(random.IntN(int(partitions)))}
				s.op, s.root, s.inPlace = reduceOps[random.IntN(len(reduceOps))], random.IntN(c.size), random.IntN(2) == 0
				c.mustCall(c.collective(k, s))
			}
		}
	})
}

// checkManySplits makes more groups than a byte counts, of which some stay open all the while.
func checkManySplits(c *check) {
	const perRound = 10
	var kept []*check
	c.repeat(c.trimmed(30, 2), 5*time.Second, func(round int) {
		c.doing("splitting for the %d-th time and on, while %d splits stay open", round*perRound+1, len(kept))
		kept = append(kept, c.split(everyone(c.size)))
		for range perRound - 1 {
			c.closingAfter(func() {
				child := c.split(rotated(everyone(c.size)))
				c.requireOwnLanesAtOnce(child, c, kept[0])
			})
		}
	})

	// A back end that splits quickly gets as far as to wrap a number of 16 bits, and so to meet the first split again.
	const byteValues = 256
	c.repeat(c.trimmed(pastUint16/byteValues, 0), time.Second, func(int) {
		c.doing("splitting for the %d-th time and on", c.splits+1)
		for range byteValues {
			c.closingAfter(func() {
				if child := c.split(everyone(c.size)); c.splits%byteValues == 1 {
					kept[0].requireOwnLanes(child, everyone(c.size))
				}
			})
		}
	})
	c.requireOwnLanesAtOnce(append(kept, c)...)
}

// requireOwnLanesAtOnce sends a message round each of these groups at the same time.
func (c *check) requireOwnLanesAtOnce(groups ...*check) {
	var uses []func(*check)
	for _, g := range groups {
		uses = append(uses, func(c *check) { c.on(g.group).mustExchange(g.roundRing(16)...) })
	}
	c.together(uses...)
}
