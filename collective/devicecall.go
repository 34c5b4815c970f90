package collective

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Each header says where its rank's buffers are, so after the agreement all ranks take the same way:
//
//   - If all buffers are in host memory, the call goes on as usual, and never comes to this file.
//   - If some rank cannot use its buffers, the call fails on all ranks with that rank's cause, and the group stays usable.
//   - If every rank's back end takes its buffers as they are, it is offered the call.
//   - Otherwise, or if it declines, the call is cut into calls on host memory: see staged.go. A rank whose own buffers are on
//     the host makes those too.

// deviceCall is this rank's side of a collective in which some rank has device buffers.
type deviceCall struct {
	header
	// A broadcast has its buffer as both.
	dst, src tensor.Buffer
	// The lengths of the parts of dst and src, if the kind of call has any.
	dstCounts, srcCounts []int
	// scratch is the zero Buffer, unless the call cannot work on a dst and a src that overlap. It then takes the result first.
	scratch tensor.Buffer
	// whyUnusable goes with the location unusable.
	whyUnusable error
}

// callFromDevice is the whole of a collective on a rank that has device buffers.
func (g *Group) callFromDevice(ctx context.Context, c *deviceCall) error {
	c.location = g.locate(c.dst, c.src)
	if c.location == onBackendsDevice && g.size > 1 && c.needsApart() {
		c.scratch = staging.NewBeside(c.dst, c.dst.DType(), c.dst.Len())
		defer staging.Release(c.scratch)
	}
	if c.whyUnusable = staging.Prepare(c.dst, c.src, c.scratch); c.whyUnusable != nil {
		c.location = unusable
	}

	var err error
	if c.kind == kindAllToAll {
		err = g.agreeOnCounts(ctx, &c.header, c.dstCounts, c.srcCounts, func(int) []byte { return nil })
	} else {
		err = g.agree(ctx, &c.header, nil)
	}
	if err != nil {
		return err
	}
	return g.finishWithDevices(ctx, c)
}

// needsApart tells whether dst and src overlap, in a kind of call that cannot simply be made in place.
func (c *deviceCall) needsApart() bool {
	return (c.kind == kindReduceScatter || c.kind == kindAllToAll) && staging.Overlap(c.dst, c.src)
}

// scattersInPlace tells whether dst is this rank's part of src, which a staged call can overwrite piece by piece.
func (g *Group) scattersInPlace(c *deviceCall) bool {
	return c.kind == kindReduceScatter && staging.Same(c.dst, staging.Part(c.src, c.srcCounts, g.rank))
}

// locate takes buffers of which at least one is on a device. An empty one on the host does not count.
func (g *Group) locate(dst, src tensor.Buffer) location {
	d := cmp.Or(device.Of(dst), device.Of(src))
	isThere := func(b tensor.Buffer) bool { return device.Of(b) == d || (!b.OnDevice() && b.Len() == 0) }
	if taker, ok := g.backend.(backend.MemoryTaker); ok && isThere(dst) && isThere(src) && taker.TakesMemoryOf(d) {
		return onBackendsDevice
	}
	return onOtherDevice
}

// finishWithDevices carries out a call on which the ranks have just agreed.
func (g *Group) finishWithDevices(ctx context.Context, c *deviceCall) error {
	allOnBackendsDevice := true
	for r := range g.size {
		at := g.header(r).location
		if at == unusable {
			return g.refuseFor(ctx, r, c.whyUnusable)
		}
		allOnBackendsDevice = allOnBackendsDevice && at == onBackendsDevice
	}
	if err := g.takeCounts(c); err != nil {
		return err
	}
	if c.dtype == 0 { // All buffers are empty, and have no dtype.
		return nil
	}
	if g.size == 1 {
		return staging.Copy(ctx, c.dst, c.src)
	}
	if c.scratch.DType() == 0 && c.needsApart() && !g.scattersInPlace(c) {
		c.scratch = tensor.NewBuffer(c.dtype, c.dst.Len()) // The call is staged, so its result comes to the host anyway.
	}
	result := c.dst
	if c.scratch.DType() != 0 {
		c.dst = c.scratch
	}
	if err := g.putInPlace(ctx, c); err != nil {
		return err
	}

	err := errors.ErrUnsupported
	if allOnBackendsDevice {
		err = g.callNative(ctx, c)
	}
	if !handled(err) {
		err = g.callStaged(ctx, c)
	}
	if err != nil || c.scratch.DType() == 0 {
		return err
	}
	return staging.Copy(ctx, result, c.scratch)
}

// refuseFor returns, on all ranks, why a rank cannot use its buffers. Only that rank's cause counts.
func (g *Group) refuseFor(ctx context.Context, rank int, cause error) error {
	encoded := make([]byte, backend.MaxErrorBytes)
	size := []int32{0}
	if g.rank == rank {
		size[0] = int32(copy(encoded, backend.EncodeError(cause)))
	}
	if err := g.broadcast(ctx, tensor.BufferOf(size), rank); err != nil {
		return err
	}
	encoded = encoded[:min(max(int(size[0]), 0), len(encoded))]
	if err := g.broadcast(ctx, tensor.BufferOf(encoded), rank); err != nil {
		return err
	}
	if g.rank != rank {
		cause = backend.DecodeError(encoded)
	}
	return refusal{&RankError{Rank: rank, Err: cause}}
}

// takeCounts gives the call counts of its own, since the calls into which it is cut reuse the group's.
func (g *Group) takeCounts(c *deviceCall) (err error) {
	switch c.kind {
	case kindAllGather:
		c.dstCounts, err = g.counts(func(h header) int { return h.src }, c.dst.Len())
	case kindReduceScatter:
		c.srcCounts, err = g.counts(func(h header) int { return h.dst }, c.src.Len())
	}
	c.dstCounts, c.srcCounts = slices.Clone(c.dstCounts), slices.Clone(c.srcCounts)
	return err
}

// putInPlace moves a src that overlaps dst to where no result overwrites it before it has been sent.
func (g *Group) putInPlace(ctx context.Context, c *deviceCall) error {
	from := c.src
	switch {
	case c.kind == kindAllReduce && staging.Shifted(c.dst, c.src):
		c.src = c.dst
	case c.kind == kindAllGather && staging.Overlap(c.dst, c.src):
		c.src = staging.Part(c.dst, c.dstCounts, g.rank)
	default:
		return nil
	}
	return staging.Copy(ctx, c.src, from)
}

// callNative offers a call to the back end, with its device buffers.
func (g *Group) callNative(ctx context.Context, c *deviceCall) error {
	// An empty buffer may have come as the zero Buffer, or from the host.
	dst, src := c.dst, c.src
	if !dst.OnDevice() {
		dst = src.Slice(0, 0)
	} else if !src.OnDevice() {
		src = dst.Slice(0, 0)
	}
	if c.kind != kindAllToAll && dst.Len()+src.Len() == 0 { // Then every rank's are empty.
		return nil
	}
	release, err := staging.Hold(dst)
	if err != nil {
		return err
	}
	defer release()

	switch c.kind {
	case kindAllReduce:
		if b, ok := g.backend.(backend.AllReducer); ok && mayUseNative(ctx, b) {
			return b.AllReduce(ctx, dst, src, c.op)
		}
	case kindBroadcast:
		if b, ok := g.backend.(backend.Broadcaster); ok {
			return b.Broadcast(ctx, nativeBuffer(dst), c.root)
		}
	case kindReduceScatter:
		if b, ok := g.backend.(backend.ReduceScatterer); ok {
			return b.ReduceScatter(ctx, dst, src, nativeCounts(c.srcCounts, c.dtype), c.op)
		}
	case kindAllGather:
		if b, ok := g.backend.(backend.AllGatherer); ok {
			if err := staging.Copy(ctx, staging.Part(dst, c.dstCounts, g.rank), src); err != nil {
				return err
			}
			return b.AllGather(ctx, nativeBuffer(dst), nativeCounts(c.dstCounts, c.dtype))
		}
	case kindAllToAll:
		if b, ok := g.backend.(backend.AllToAller); ok {
			return b.AllToAll(ctx, nativeBuffer(dst), nativeBuffer(src), nativeCounts(c.dstCounts, c.dtype), nativeCounts(c.srcCounts, c.dtype))
		}
	}
	return errors.ErrUnsupported
}
