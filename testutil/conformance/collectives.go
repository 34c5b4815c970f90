package conformance

import (
	"context"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// eachShape calls fn for every dtype, at the lengths where mistakes hide. A collective that is not native is varflow's own
// code over Exchange, so there the dtypes share the lengths between them.
func (c *check) eachShape(native bool, fn func(shape)) {
	shapes := []shape{{n: 16 * c.size, parts: equalParts}, {n: 1000, parts: raggedParts}, {n: 90, parts: oneLongerPart}, {n: 30_000, parts: oneLongPart}}
	for _, n := range []int{0, 1, c.size - 1, 67, c.trimmed(20_011, 5003)} {
		shapes = append(shapes, shape{n: n, parts: unevenParts})
	}
	for i, dtype := range dtypes {
		for j, s := range shapes {
			s.dtype = dtype
			if native || (i+j)%4 == 0 {
				fn(s)
			}
		}
	}
	for _, parts := range []partition{unevenParts, oneLongPart} {
		fn(shape{dtype: tensor.F32, n: c.trimmed(400_003, 100_003), parts: parts})
	}
	if c.usualParts(0) == equalParts {
		for _, n := range []int{1, c.trimmed(100_003, 5003)} {
			fn(shape{dtype: tensor.F32, n: n, parts: equalParts})
		}
	}
}

func checkAllReduce(c *check) {
	c.eachShape(allReduce.has(c.b), func(s shape) {
		for _, s.op = range reduceOps {
			for _, s.inPlace = range []bool{false, true} {
				c.mustCall(c.collective(allReduce, s))
			}
		}
		s.op, s.inPlace = backend.Sum, (c.rank+c.collectives)%2 == 0 // The ranks need not agree on that.
		c.mustCall(c.collective(allReduce, s))
	})
}

func checkReduceScatter(c *check) {
	c.eachShape(reduceScatter.has(c.b), func(s shape) {
		for _, s.op = range reduceOps {
			c.mustCall(c.collective(reduceScatter, s))
		}
	})
}

func checkBroadcast(c *check) {
	c.eachShape(broadcast.has(c.b), func(s shape) {
		for turn := range min(c.size, 5) {
			s.root = (s.n + turn) % c.size
			c.mustCall(c.collective(broadcast, s))
		}
	})
}

// checkParts makes each call three times, so that each rank has each length of part.
func checkParts(k kind) func(*check) {
	return func(c *check) {
		c.eachShape(k.has(c.b), func(s shape) {
			for range 3 {
				c.mustCall(c.collective(k, s))
			}
		})
	}
}

func checkSendRecv(c *check) {
	c.eachShape(false, func(s shape) {
		c.doing("Send and Recv of %d %v round a ring, and then Barrier", s.n, s.dtype)
		c.collectives++
		src := c.asSrc(s, newBuffer("src", s.dtype, c.variant(0), c.part(s, c.rank, c.next(), s.n)))
		dst := c.asDst(s, newDestination("dst", s.dtype, c.variant(1), ruleResult, c.part(s, c.previous(), c.rank, s.n)))
		send := func(ctx context.Context) error { return c.shared.Send(ctx, src.tensor(), c.next()) }
		recv := func(ctx context.Context) error { return c.shared.Recv(ctx, dst.tensor(), c.previous()) }
		c.together(
			func(c *check) { c.mustCall(c.fetching(send, src)) },
			func(c *check) { c.mustCall(c.fetching(recv, dst)) })
		c.requireNoError(c.shared.Barrier(c.ctx))
	})
}

// tour uses a group for a little of everything.
func (c *check) tour() {
	if c.size > 1 {
		c.doing("exchanging messages with every peer")
		c.mustExchange(c.withAll(16, 3000)...)
	}
	for turn, n := range []int{3, 1001} {
		for _, k := range kinds {
			s := shape{dtype: tensor.F32, n: n, parts: c.usualParts(turn), op: backend.Average, root: c.collectives % c.size}
			c.mustCall(c.collective(k, s))
		}
	}
}

// checkStraggler has each rank come late to each native collective. The others scribble on their buffers as soon as they
// return, so a rank that has returned while the straggler still needs its memory gives that a wrong result.
func checkStraggler(c *check) {
	c.skipUnlessNative(kinds)
	for _, k := range c.nativeKinds() {
		for _, n := range []int{50, 200_000} {
			for turn, straggler := range []int{0, c.size - 1} {
				c.barrier() // A native collective may rely on the ranks' having met since the last one.
				next := c.collective(k, shape{dtype: tensor.F32, n: n, parts: c.usualParts(turn), inPlace: straggler == 0, native: true})
				if c.rank == straggler {
					time.Sleep(settleTime)
				}
				c.mustCall(next)
			}
		}
	}
	time.Sleep(settleTime)
}
