package kvstore

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/tensor"
)

// This file has the route byDevices of AllReduce mode, on which a back end such as NCCL adds the pushes where they are.
//
// It is the one route on which a worker copies from a device after the workers have agreed. So they end it by telling each
// other whether their copies have succeeded, and a fault on one keeps the round from all their servers. The copies are not
// left to the group, in which such a fault would be an abort.
//
// A back end that takes the memory may still decline the call, as for its dtype, and cannot be asked beforehand. The group then
// stages the all-reduce. The sum is right, but crosses twice more, and a fault in the group's copies does abort it.

// canStayOnDevice tells whether a push is one tensor, too large to be fused, that the back end takes as it is.
func (m *allReduceMode) canStayOnDevice(p *pushCall) bool {
	if len(p.values) > 1 || !p.values[0].OnDevice() || p.entry.bytes <= maxFusedBytes {
		return false
	}
	taker, ok := m.core.groups.workers.Backend().(backend.MemoryTaker)
	return ok && taker.TakesMemoryOf(device.Of(p.values[0].Buffer()))
}

func (m *allReduceMode) deliverByDevices(p *pushCall, a agreement) {
	var fault error
	a.transfers.add(func(ctx context.Context, g *collective.Group) error {
		own, err := m.addIntoHostCopy(ctx, g, p)
		if err == nil {
			fault, err = firstFault(ctx, g, own)
		}
		return err
	}, func(err error) {
		if err == nil {
			err = fault
		}
		sendUnless(err, p)
	})
}

// addIntoHostCopy makes the sum of all workers' pushes the body of p. fault is the failure of this worker's copy, after which
// it still takes its part, and err is that of the group.
func (m *allReduceMode) addIntoHostCopy(ctx context.Context, g *collective.Group, p *pushCall) (fault, err error) {
	sum := p.entry.ensureHostCopy()
	mine := p.sum
	if !mine.OnDevice() {
		mine = p.wholeValue(sum)
	}
	p.replaceBody(summation.Encoding{}, sum.Bytes())

	// A push must not change its tensor, so the device needs room for the sum. It is taken only now, for one key at a time.
	var deviceSum tensor.Buffer
	allAreReady := []uint8{0}
	if mine.OnDevice() {
		deviceSum = m.sums.take(mine)
		defer staging.Release(deviceSum)
	}
	if deviceSum.OnDevice() {
		allAreReady[0] = 1
	}
	if err := g.AllReduce(ctx, tensor.BufferOf(allAreReady), tensor.BufferOf(allAreReady), collective.Min); err != nil {
		return nil, err
	}
	if allAreReady[0] == 1 {
		if err := g.AllReduce(ctx, deviceSum, mine, collective.Sum); err != nil {
			return nil, err
		}
		return staging.Copy(p.core.copyContext, sum, deviceSum), nil
	}
	if mine.OnDevice() {
		fault = staging.Copy(p.core.copyContext, sum, mine)
		mine = sum
	}
	return fault, g.AllReduce(ctx, sum, mine, collective.Sum)
}

// deviceSums takes the device memory for sums, which a round can do without. To look in vain for room empties the device's pool
// and runs the garbage collector, so after that it seldom asks for as much again. The zero value has met no full device.
type deviceSums struct {
	// refusedBytes is the size of the latest sum for which there was no room.
	refusedBytes int
	// skipsUntilRetry counts down the sums of at least that size.
	skipsUntilRetry int
}

const skipsBetweenRetries = 1000

// take returns prepared memory that is like addend, for staging.Release, or else the zero Buffer.
func (s *deviceSums) take(addend tensor.Buffer) tensor.Buffer {
	bytes := staging.Size(addend)
	if s.skipsUntilRetry > 0 && bytes >= s.refusedBytes {
		s.skipsUntilRetry--
		return tensor.Buffer{}
	}
	sum := staging.NewBeside(addend, addend.DType(), addend.Len())
	if staging.Prepare(sum) != nil {
		s.refusedBytes, s.skipsUntilRetry = bytes, skipsBetweenRetries
		return tensor.Buffer{}
	}
	return sum
}

// firstFault returns, on all workers, the fault of the first that has one. err is the failure of the group.
func firstFault(ctx context.Context, g *collective.Group, own error) (fault, err error) {
	var encoded []byte
	if own != nil {
		encoded = backend.EncodeError(own)
	}
	sizes := make([]int32, g.Size())
	if err := g.AllGather(ctx, tensor.BufferOf(sizes), tensor.BufferOf([]int32{int32(len(encoded))})); err != nil {
		return nil, err
	}
	rank := slices.IndexFunc(sizes, func(size int32) bool { return size > 0 })
	if rank < 0 {
		return nil, nil
	}
	if rank != g.Rank() {
		encoded = make([]byte, min(sizes[rank], backend.MaxErrorBytes))
	}
	if err := g.Broadcast(ctx, tensor.BufferOf(encoded), rank); err != nil {
		return nil, err
	}
	if rank != g.Rank() {
		own = backend.DecodeError(encoded)
	}
	return &collective.RankError{Rank: rank, Err: own}, nil
}
