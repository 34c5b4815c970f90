package conformance_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/tensor"
)

// brokenCommunicator is a good one with another Start.
type brokenCommunicator struct {
	backend.Communicator
	start brokenStart
}

// brokenStart is given the good Start, with its context.
type brokenStart func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error

func (b brokenCommunicator) Start(ctx context.Context, call backend.Call, done func(error)) error {
	return b.start(func(call backend.Call, done func(error)) error { return b.Communicator.Start(ctx, call, done) }, call, done)
}

// memoryAt returns size bytes of a mock device, from so many past the start of b on.
func memoryAt(b tensor.Buffer, past, size int) []byte {
	d := device.Of(b)
	at, _ := d.Locate(b)
	at.Offset += past
	data, _ := d.Accelerator().(*mockdevice.Accelerator).Memory(at, size)
	return data
}

func memoryOf(b tensor.Buffer) []byte { return memoryAt(b, 0, staging.Size(b)) }

// afterwards has a fault that follows a good call, before its callback.
func afterwards(fault func(call backend.Call)) brokenStart {
	return func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error {
		return good(call, func(err error) {
			fault(call)
			done(err)
		})
	}
}

// writingLate writes each result when its rank starts the next call, and withholds it until then if onlyThen is set.
func writingLate(onlyThen bool) brokenStart {
	var writes sync.Map // by device
	return func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error {
		if write, ok := writes.LoadAndDelete(device.Of(call.Dst)); ok {
			write.(func())()
		}
		dst := memoryOf(call.Dst)
		before := slices.Clone(dst)
		return afterwards(func(backend.Call) {
			result := slices.Clone(dst)
			writes.Store(device.Of(call.Dst), func() { copy(dst, result) })
			if onlyThen {
				copy(dst, before)
			}
		})(good, call, done)
	}
}

func atStartOfBlock(b tensor.Buffer) tensor.Buffer {
	d := device.Of(b)
	at, _ := d.Locate(b)
	return d.Wrap(device.Address{Handle: at.Handle}, b.DType(), b.Len()).Buffer()
}

var brokenLibraries = []struct {
	fault, found, rule string
	start              brokenStart
	supports           func(backend.Call) bool
}{
	{fault: "calls back before the data is there", found: "collectives/allreduce", rule: "serial oracle", start: writingLate(true)},
	{fault: "writes again after its callback", found: "collectives/allreduce", rule: "used after its call", start: writingLate(false)},
	{fault: "ignores the offset of a view", found: "collectives/allreduce", rule: "serial oracle",
		start: func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error {
			call.Dst, call.Src = atStartOfBlock(call.Dst), atStartOfBlock(call.Src)
			return good(call, done)
		}},
	{fault: "writes past the end", found: "collectives/allgather", rule: "outside its buffers", start: afterwards(func(call backend.Call) {
		clear(memoryAt(call.Dst, staging.Size(call.Dst), 1))
	})},
	{fault: "uses its source as scratch", found: "collectives/reducescatter", rule: "source is not changed", start: afterwards(func(call backend.Call) {
		clear(memoryOf(call.Src))
	})},
	{fault: "numbers its ops as NCCL does", found: "collectives/allreduce", rule: "serial oracle",
		start: func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error {
			call.Op = []backend.ReduceOp{backend.Sum, backend.Product, backend.Max, backend.Min, backend.Average}[call.Op]
			return good(call, done)
		}},
	{fault: "takes an integer average that wraps around", found: "numbers/integers", rule: "serial oracle",
		supports: backend.Call.HasEqualCounts,
		start: func(good func(backend.Call, func(error)) error, call backend.Call, done func(error)) error {
			if call.Op != backend.Average || call.Dst.DType() != tensor.U8 {
				return good(call, done)
			}
			call.Op = backend.Sum
			return afterwards(func(call backend.Call) {
				for i, sum := range memoryOf(call.Dst) {
					memoryOf(call.Dst)[i] = sum / 2
				}
			})(good, call, done)
		}},
	{fault: "takes uneven parts", found: "collectives/allgather", rule: "serial oracle",
		supports: func(call backend.Call) bool { return call.Src.Len() > 0 }, start: afterwards(func(backend.Call) {})},
}

func TestBrokenLibrariesAreRejectedOnDeviceMemory(t *testing.T) {
	for _, p := range brokenLibraries {
		t.Run(p.fault, func(t *testing.T) {
			nccl := mocknccl.Plugin{Wrap: func(_ int, good backend.Communicator) backend.Communicator { return brokenCommunicator{good, p.start} }}
			library := nccl.Library()
			if p.supports != nil {
				library.Supports = p.supports
			}
			err := caseNamed(t, p.found).Run(t.Context(), library.Factory(local.Open), 2, onDevices)
			requireViolation(t, err, p.rule)
			require.ErrorContains(t, err, "on mock:0")
		})
	}
}

func TestALibraryThatWronglyPromisesRankOrderIsRejected(t *testing.T) {
	library := new(mocknccl.Plugin).Library()
	library.AddsInRankOrder = true
	err := caseNamed(t, "collectives/rankorder").Run(t.Context(), library.Factory(local.Open), 3, onDevices)
	requireViolation(t, err, "rank order")
}
