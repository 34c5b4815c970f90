package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// This file makes calls of the collectives, with their buffers and the results that they must have.

const ruleResult = "the result is that of a serial oracle"

var reduceOps = []backend.ReduceOp{backend.Sum, backend.Average, backend.Min, backend.Max, backend.Product}

// shape is what all ranks agree on for a collective. Each kind takes the fields that apply to it.
type shape struct {
	dtype tensor.DType
	// n is the number of elements. Where a collective has parts, their lengths follow from it.
	n     int
	parts partition
	op    backend.ReduceOp
	// values are what is reduced. nil means ordinary values.
	values *dataset
	root   int
	// inPlace is this rank's own choice.
	inPlace bool
	// onHost is this rank's own choice too.
	onHost onHost
	// native calls the back end's own collective, and not that of a collective.Group, which first has the ranks agree.
	native bool
}

// spreadOver returns the shape in which all parts together have about n elements.
func (s shape) spreadOver(k kind, ranks int) shape {
	if k.hasParts() {
		s.n /= ranks
	}
	return s
}

// partition is a way to choose the lengths of parts.
type partition int

const (
	equalParts partition = iota
	// raggedParts are n, n+1 and n+2.
	raggedParts
	// unevenParts are 0, n and 2n.
	unevenParts
	// With oneLongerPart all are n, but one is n+1. With oneLongPart all are 0, or all 1, but one is n. In an AllToAll most
	// ranks then cannot see that the parts differ.
	oneLongerPart
	oneLongPart

	partitions
)

// count returns the length of the part that one rank gives to another in the current call. Outside an AllToAll, a part
// belongs to one rank, and counts as going to the next.
func (c *check) count(s shape, from, to int) int {
	turn := c.collectives + from + 2*((to-from+c.size)%c.size)
	special := from == c.collectives%c.size && to == (from+1)%c.size
	switch {
	case s.parts == raggedParts:
		return s.n + turn%3
	case s.parts == unevenParts:
		return turn % 3 * s.n
	case s.parts == oneLongerPart && special:
		return s.n + 1
	case s.parts == oneLongPart && !special:
		return c.collectives % 2
	}
	return s.n
}

// kind is one of the collectives.
type kind struct {
	name string
	// has tells whether the back end has a native one.
	has     func(backend.Backend) bool
	prepare func(*check, shape) call
	reduces bool
}

func (k kind) hasParts() bool { return k.name != allReduce.name && k.name != broadcast.name }

func implements[Native any](b backend.Backend) bool {
	_, ok := b.(Native)
	return ok
}

var (
	allReduce     = kind{"AllReduce", implements[backend.AllReducer], (*check).prepareAllReduce, true}
	reduceScatter = kind{"ReduceScatter", implements[backend.ReduceScatterer], (*check).prepareReduceScatter, true}
	broadcast     = kind{"Broadcast", implements[backend.Broadcaster], (*check).prepareBroadcast, false}
	allGather     = kind{"AllGather", implements[backend.AllGatherer], (*check).prepareAllGather, false}
	allToAll      = kind{"AllToAll", implements[backend.AllToAller], (*check).prepareAllToAll, false}

	kinds      = []kind{allReduce, reduceScatter, broadcast, allGather, allToAll}
	reductions = kinds[:2]
)

// nativeKinds returns the collectives that the back end has of its own.
func (c *check) nativeKinds() []kind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !k.has(c.b) })
}

// skipUnlessNative is for a case that could only find a fault in one of these collectives of the back end's own.
func (c *check) skipUnlessNative(needed []kind) {
	if !slices.ContainsFunc(needed, func(k kind) bool { return k.has(c.b) }) {
		c.skip("the back end leaves these collectives to the shared algorithms")
	}
}

// collective says that the rank is about to make a call, and returns it. Each call on a group has other data.
func (c *check) collective(k kind, s shape) call {
	c.collectives++
	if k.reduces && s.values == nil {
		s.values = c.ordinaryValues(s.dtype)
	}
	return k.prepare(c, s)
}

// describe completes what a prepare function says of its call.
func (c *check) describe(s shape, format string, args ...any) {
	what := fmt.Sprintf(format, args...)
	if s.values != nil {
		what += fmt.Sprintf(", the %v of %s", s.op, s.values.name)
	}
	if s.native {
		what = "the native " + what
	}
	if d := c.deviceFor(s, s.onHost.src && s.onHost.dst); d != nil {
		what += fmt.Sprintf(", on %v", d)
	}
	c.doing("%s", what)
}

// variant chooses the address of a buffer, which differs from rank to rank.
func (c *check) variant(which int) int { return mix(c.collectives, c.rank, which) }

// place is where in a dataset the current call starts.
func (c *check) place() int { return mix(c.id, c.collectives) }

// counts returns the length of each rank's part, and the number of elements before this rank's.
func (c *check) counts(s shape) (counts []int, before, total int) {
	for rank := range c.size {
		if rank == c.rank {
			before = total
		}
		counts = append(counts, c.count(s, rank, (rank+1)%c.size))
		total += counts[rank]
	}
	return counts, before, total
}

// callOf calls the back end's own collective or the group's, as the shape says.
func callOf[Native any](c *check, s shape, native func(context.Context, Native) error, shared func(context.Context) error, buffers ...*buffer) call {
	if !s.native {
		return c.fetching(shared, buffers...)
	}
	return c.fetching(func(ctx context.Context) error {
		b, ok := c.b.(Native)
		if !ok || !takesMemoryOf(c.b, c.nativeDevice()) {
			return errDeclined
		}
		if err := native(ctx, b); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return errDeclined
	}, buffers...)
}

func (c *check) prepareAllReduce(s shape) call {
	input, result := s.values.input(c.rank, c.place(), s.n), s.values.result(s.op, c.place(), s.n)
	src := c.asSrc(s, newBuffer("src", s.dtype, c.variant(0), input))
	dst, buffers := src, []*buffer{src}
	if s.inPlace {
		c.describe(s, "AllReduce of %d %v in place", s.n, s.dtype)
		src.want, src.rule = []span{result}, ruleResult
	} else {
		c.describe(s, "AllReduce of %d %v", s.n, s.dtype)
		dst = c.asDst(s, newDestination("dst", s.dtype, c.variant(1), ruleResult, result))
		buffers = append(buffers, dst)
	}
	return callOf(c, s,
		func(ctx context.Context, b backend.AllReducer) error {
			return b.AllReduce(ctx, dst.tensor(), src.tensor(), s.op)
		},
		func(ctx context.Context) error { return c.shared.AllReduce(ctx, dst.tensor(), src.tensor(), s.op) },
		buffers...)
}

func (c *check) prepareReduceScatter(s shape) call {
	counts, before, total := c.counts(s)
	c.describe(s, "ReduceScatter into parts of %v %v", counts, s.dtype)
	src := c.asSrc(s, newBuffer("src", s.dtype, c.variant(0), s.values.input(c.rank, c.place(), total)))
	dst := c.asDst(s, newDestination("dst", s.dtype, c.variant(1), ruleResult, s.values.result(s.op, c.place()+before, counts[c.rank])))
	return callOf(c, s,
		func(ctx context.Context, b backend.ReduceScatterer) error {
			return b.ReduceScatter(ctx, dst.tensor(), src.tensor(), counts, s.op)
		},
		func(ctx context.Context) error { return c.shared.ReduceScatter(ctx, dst.tensor(), src.tensor(), s.op) },
		src, dst)
}

// part returns n elements that one rank gives to another in the current call. They are random bits, which a back end
// that only moves data must leave as they are, also where they are no numbers.
func (c *check) part(s shape, from, to, n int) span {
	part := c.noise(n*s.dtype.Size(), c.id, c.collectives, from, to)
	// The pattern has to hold whole elements, for a difference to name one.
	part.pattern = part.pattern[:len(part.pattern)/8*8]
	part.from = part.from / 8 * 8
	return part
}

func (c *check) prepareBroadcast(s shape) call {
	c.describe(s, "Broadcast of %d %v from root %d", s.n, s.dtype, s.root)
	data := c.part(s, s.root, s.root, s.n)
	var buf *buffer
	if c.rank == s.root {
		buf = c.asSrc(s, newBuffer("the root's buf", s.dtype, c.variant(0), data))
	} else {
		buf = c.asDst(s, newDestination("buf", s.dtype, c.variant(0), ruleResult, data))
	}
	return callOf(c, s,
		func(ctx context.Context, b backend.Broadcaster) error { return b.Broadcast(ctx, buf.tensor(), s.root) },
		func(ctx context.Context) error { return c.shared.Broadcast(ctx, buf.tensor(), s.root) },
		buf)
}

func (c *check) prepareAllGather(s shape) call {
	counts, before, _ := c.counts(s)
	c.describe(s, "AllGather of parts of %v %v", counts, s.dtype)
	var parts []span
	for rank, n := range counts {
		parts = append(parts, c.part(s, rank, rank, n))
	}
	src := c.asSrc(s, newBuffer("src", s.dtype, c.variant(0), parts[c.rank]))
	dst := c.asDst(s, newDestination("dst", s.dtype, c.variant(1), ruleResult, parts...))
	return callOf(c, s,
		func(ctx context.Context, b backend.AllGatherer) error {
			copy(dst.data[before*s.dtype.Size():], src.data)
			c.store(dst)
			return b.AllGather(ctx, dst.tensor(), counts)
		},
		func(ctx context.Context) error { return c.shared.AllGather(ctx, dst.tensor(), src.tensor()) },
		src, dst)
}

func (c *check) prepareAllToAll(s shape) call {
	var srcParts, dstParts []span
	var srcCounts, dstCounts []int
	for peer := range c.size {
		out, in := c.count(s, c.rank, peer), c.count(s, peer, c.rank)
		srcCounts, srcParts = append(srcCounts, out), append(srcParts, c.part(s, c.rank, peer, out))
		dstCounts, dstParts = append(dstCounts, in), append(dstParts, c.part(s, peer, c.rank, in))
	}
	c.describe(s, "AllToAll that sends %v and receives %v %v", srcCounts, dstCounts, s.dtype)
	src := c.asSrc(s, newBuffer("src", s.dtype, c.variant(0), srcParts...))
	dst := c.asDst(s, newDestination("dst", s.dtype, c.variant(1), ruleResult, dstParts...))
	return callOf(c, s,
		func(ctx context.Context, b backend.AllToAller) error {
			return b.AllToAll(ctx, dst.tensor(), src.tensor(), dstCounts, srcCounts)
		},
		func(ctx context.Context) error {
			return c.shared.AllToAll(ctx, dst.tensor(), src.tensor(), dstCounts, srcCounts)
		},
		src, dst)
}
