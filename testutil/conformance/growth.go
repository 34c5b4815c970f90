package conformance

import (
	"time"

	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/tensor"
)

// checkMemory repeats each kind of work. The lengths keep shrinking: a cache with an entry for each length then
// grows, and a scratch buffer that is as long as the longest message does not.
func checkMemory(c *check) {
	c.requireNoGrowth("3000 short exchanges", func(c *check, _ int) {
		for range 3000 {
			c.mustExchange(c.roundRing(8, 100)...)
		}
	})
	c.requireNoGrowth("50 long exchanges", func(c *check, phase int) {
		for i := range 50 {
			c.mustExchange(c.roundRing(1_200_000-64*(50*phase+i), 20_000-16*(50*phase+i))...)
		}
	})
	for _, k := range c.nativeKinds() {
		c.requireNoGrowth("400 calls of "+k.name, func(c *check, phase int) {
			for i := range 400 {
				c.mustCall(c.collective(k, shape{dtype: tensor.F32, n: 4000 - 400*phase - i, root: i % c.size}))
			}
		})
	}

	if natives := c.nativeKinds(); len(natives) > 0 {
		c.requireNoGrowth("3000 short native collectives", func(c *check, _ int) {
			for i := range 3000 {
				c.mustCall(c.collective(natives[i%len(natives)], shape{dtype: tensor.F32, n: 12}))
			}
		})
	}

	use := func(k *check) {
		k.exchangeWithAll(100_000)
		k.tour()
	}
	c.requireNoGrowth("20 splits that are closed again", func(c *check, _ int) {
		for range 20 {
			c.closingAfter(func() { use(c.split(everyone(c.size))) })
		}
	})
	c.requireNoGrowth("150 splits that are hardly used", func(c *check, _ int) {
		for range 150 {
			c.closingAfter(func() { c.split(everyone(c.size)).exchangeWithAll(8) })
		}
	})
	if c.member.placement == asGoroutines {
		c.requireNoGrowth("20 groups that are closed again", func(c *check, _ int) {
			for range 20 {
				c.closingAfter(func() { use(c.fresh()) })
			}
		})
	}
}

// requireNoGrowth accuses only a process that grows with every one of several phases, since caches and pools fill at first.
func (c *check) requireNoGrowth(what string, work func(c *check, phase int)) {
	const (
		rule   = "memory, goroutines and descriptors do not grow with the number of calls"
		phases = 4
		// Less than this comes and goes with the runtime's own tables.
		heapNoise, countNoise = 48 << 10, 8
	)
	measure := func(phase int) footprint.Usage {
		c.doing("%s, in phase %d", what, phase)
		c.together(func(c *check) { work(c, phase) })
		c.barrier()
		time.Sleep(settleTime / 4) // The peers may still be hearing of a group that has closed.
		usage := footprint.Measure()
		c.barrier()
		return usage
	}
	first := measure(0)
	last := first
	heap, goroutines, descriptors := true, true, true
	for phase := 1; phase <= phases; phase++ {
		now := measure(phase)
		heap = heap && now.Heap-last.Heap > heapNoise
		goroutines = goroutines && now.Goroutines-last.Goroutines > countNoise
		descriptors = descriptors && now.Descriptors-last.Descriptors > countNoise
		last = now
		if !c.onAnyRank(heap || goroutines || descriptors) {
			return
		}
	}
	c.require(!heap && !goroutines && !descriptors, rule, "with each %s, the process keeps %d more bytes, %d goroutines and %d descriptors",
		what, (last.Heap-first.Heap)/phases, (last.Goroutines-first.Goroutines)/phases, (last.Descriptors-first.Descriptors)/phases)
}
