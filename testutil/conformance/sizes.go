package conformance

import (
	"math"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/tensor"
)

// boundaries returns the lengths up to most at which a back end is likely to change its ways: the powers of two, their
// halves again, and the round numbers and packet sizes that people choose.
func boundaries(most int) []int {
	lengths := []int{1400, 1460, 1472, 1500, 9000, 60_000, 65_507}
	for power := 1; power <= most; power *= 2 {
		lengths = append(lengths, power, 3*power)
	}
	for power := 10; power <= most; power *= 10 {
		lengths = append(lengths, power, 5*power)
	}
	slices.Sort(lengths)
	return slices.DeleteFunc(lengths, func(n int) bool { return n > most })
}

// checkMessageSizes follows each message with a short one, which shows a stream that has got out of step. Below a boundary
// it tries every length at which the message and a header would just reach it.
func checkMessageSizes(c *check) {
	send := func(size int) {
		c.doing("a message of %d bytes round a ring, and a short one after it", size)
		c.mustExchange(c.roundRing(size)...)
		c.mustExchange(c.roundRing(5)...)
	}
	for size := range c.trimmed(1100, 130) {
		send(size)
	}
	for _, boundary := range boundaries(c.trimmed(4<<20, 256<<10)) {
		below := []int{-1, 0, 1}
		switch {
		case c.Short:
		case boundary <= 128<<10:
			below = nil
			for headerBytes := -3; headerBytes <= 64; headerBytes++ {
				below = append(below, headerBytes)
			}
		case boundary <= 1<<20:
			below = append(below, 4, 5, 8, 9, 12, 16, 24, 32)
		}
		for _, less := range below {
			send(max(boundary-less, 0))
		}
	}
}

// checkLongMessages goes up to the size of a large gradient. The two ranks take turns to send.
func checkLongMessages(c *check) {
	sizes := []int{8<<20 - 1, 8 << 20, 8<<20 + 1, 10_000_000, 16<<20 - 1, 16 << 20, 16<<20 + 1, 32 << 20, 32<<20 + 1, 64 << 20, 128<<20 + 1}
	for i, size := range sizes {
		sender := i % 2
		c.doing("a message of %d bytes from rank %d to rank %d, and a short one after it", size, sender, 1-sender)
		for _, size := range []int{size, 5} {
			switch c.rank {
			case sender:
				c.mustExchange(c.to(1-sender, size))
			case 1 - sender:
				c.mustExchange(c.from(sender, size))
			}
		}
	}
}

// checkCollectiveSizes takes its lengths in elements, so the dtypes bring the boundaries in bytes with them.
func checkCollectiveSizes(c *check) {
	turn := 0
	try := func(n int, types ...tensor.DType) {
		for _, k := range kinds {
			// The shared algorithms are not the back end's, so they get only a sample.
			turn++
			if !k.has(c.b) && turn%11 != 0 {
				continue
			}
			if k.hasParts() && n > 1<<18+1 {
				continue // The buffers of these are as many times longer as there are ranks.
			}
			for _, dtype := range types {
				s := shape{dtype: dtype, n: n, op: reduceOps[turn/5%2], root: turn % c.size, inPlace: turn/10%2 == 0}
				c.mustCall(c.collective(k, s))
			}
		}
	}
	for n := 1; n <= c.trimmed(70, 10); n++ {
		try(n, tensor.F32, dtypes[n%len(dtypes)])
	}
	for _, boundary := range boundaries(c.trimmed(1<<20, 16<<10)) {
		for _, n := range []int{boundary - 1, boundary, boundary + 1} {
			if boundary <= 64<<10 {
				try(n, tensor.F32, dtypes[turn%len(dtypes)])
			} else if boundary&(boundary-1) == 0 {
				try(n, tensor.F32)
			}
		}
	}
}

// checkLongCollectives leaves out the shared algorithms, whose messages checkLongMessages has covered.
func checkLongCollectives(c *check) {
	c.skipUnlessNative(kinds)
	for _, k := range c.nativeKinds() {
		for i, total := range []int{16 << 20, 72<<20 + 24} {
			s := shape{dtype: []tensor.DType{tensor.I8, tensor.F32}[i], parts: c.usualParts(i + 1), op: backend.Average, root: i, inPlace: i == 0}
			s.n = total / s.dtype.Size()
			c.mustCall(c.collective(k, s.spreadOver(k, c.size)))
		}
	}
}

// checkHugeMessage sends more than an int32 counts. It marks only one page in a thousand, so the sender's memory is hardly
// real.
func checkHugeMessage(c *check) {
	const stride, neededMemory = 4_000_037, 10 << 30
	size := int64(2<<30 + 12_345)
	if race.Enabled {
		c.skip("the race detector would need too much memory")
	}
	if c.onAnyRank(footprint.Available() < neededMemory || size > math.MaxInt) {
		c.skip("it needs 10 GiB of free memory, and Linux to say so")
	}
	if c.rank > 1 {
		return
	}

	c.doing("a message of %d bytes from rank 0 to rank 1, and a short one after it", size)
	data := make([]byte, size)
	mark := func(at int) byte { return byte(at%255 + 1) }
	if c.rank == 0 {
		for at := len(data) - 1; at >= 0; at -= stride {
			data[at] = mark(at)
		}
		c.requireNoError(c.b.Exchange(c.ctx, []backend.Message{{Peer: 1, Data: data}}, nil))
		c.mustExchange(c.to(1, 5))
		return
	}
	c.requireNoError(c.b.Exchange(c.ctx, nil, []backend.Message{{Peer: 0, Data: data}}))
	for at := len(data) - 1; at >= 0; at -= stride {
		c.require(data[at] == mark(at), ruleDelivery, "at byte %d, want %#x, got %#x", at, mark(at), data[at])
	}
	c.mustExchange(c.from(0, 5))
}
