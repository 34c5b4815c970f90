package backend

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/tensor"
)

// Library is a plugin that has collectives and nothing else, as NCCL, RCCL and oneCCL do. It exchanges no bytes, knows of no
// lost rank, and cannot tell the other ranks of its failures. [Library.Over] makes a whole [Backend] of it.
//
// Its functions may be called from any goroutine, and at the same time for different groups.
type Library struct {
	// TakesMemoryOf is as in [MemoryTaker].
	TakesMemoryOf func(d *device.Device) bool

	// Supports tells whether the library carries a call out, whose memory it takes. nil means all calls. It has to
	// decline those for which it would not give the results that [AllReducer] describes. A call that any rank declines is
	// left to the host back end on all, so the answer may depend on counts that the other ranks do not see.
	Supports func(call Call) bool

	// Open returns this rank's communicator for the memory of d, which is nil for the host. All ranks of a group call it
	// together, at the first call that they all take, and trade an id through job.Swap. So a group that only ever carries
	// other data opens none, and a split opens its own. It should return soon after ctx ends, which bounds the opening
	// and not the communicator's life.
	//
	// A group has at most one communicator for a device, and one for the host. Data on a rank's second device is staged.
	Open func(ctx context.Context, job Job, d *device.Device) (Communicator, error)

	// AddsInRankOrder promises that floats are added and multiplied in rank order. Otherwise the library gets no such
	// reduction where that order is asked for, as by [Job.RankOrder].
	AddsInRankOrder bool

	// AlwaysStops promises that every call of the library returns once its context has ended, and that Abort and Close
	// return. The library is then waited for with no time limit, and works on the callers' own host buffers.
	//
	// Without it, every call on host memory is given copies of its buffers, since the library may have to be left behind.
	AlwaysStops bool

	// AbortTimeout is how long a call that has failed waits for the library to stop, and how long Close does. 0 means
	// [DefaultAbortTimeout], and AlwaysStops overrides it. A library that misses it is left behind. It may still write to
	// the call's buffers, so their device is lost from then on.
	AbortTimeout time.Duration
}

// DefaultAbortTimeout is several times what it takes to drain a busy device.
const DefaultAbortTimeout = 10 * time.Second

const noTimeout time.Duration = -1

// stopTimeout returns how long the library's Abort or Close is waited for.
func (l Library) stopTimeout() time.Duration {
	if l.AlwaysStops {
		return noTimeout
	}
	return cmp.Or(l.AbortTimeout, DefaultAbortTimeout)
}

// Communicator is one rank's end of a group in a [Library]. It runs one call at a time.
//
// Its methods are called one after the other, though not from one goroutine. The last is either Abort or Close. An error or
// a panic of Start or Err fails the call on all ranks, and ends the group.
type Communicator interface {
	// Start begins a call that all ranks take. It need not notice that another rank has failed or is gone. If it blocks, it
	// must return when ctx ends. ctx is cancelled as soon as this rank hears of any failure, and also after a success.
	//
	// It calls done when the result is there and no rank touches this one's buffers any more, or else with the failure. That
	// may be before Start returns, and from any goroutine or C thread. Only the first call of done counts. After a fault,
	// there need be none.
	Start(ctx context.Context, call Call, done func(error)) error

	// Err returns a fault that done may never hear of, as ncclCommGetAsyncError does, or nil. It does not block. It is
	// polled during a call, and asked once more after done.
	Err() error

	// Abort gives up any call under way, and frees the communicator. Once it has returned, no rank touches this one's
	// buffers. The other ranks need not hear of it.
	Abort()

	// Close frees a communicator whose calls have ended on all ranks. It does not wait for those ranks to close.
	Close() error
}

// Collective is a kind of [Call].
type Collective uint8

// The collectives. Each does what its native interface says, such as [AllReducer].
const (
	AllReduce Collective = iota + 1
	Broadcast
	AllGather
	ReduceScatter
	AllToAll
)

func (c Collective) String() string {
	if c < AllReduce || c > AllToAll {
		return fmt.Sprintf("Collective(%d)", uint8(c))
	}
	return [...]string{"AllReduce", "Broadcast", "AllGather", "ReduceScatter", "AllToAll"}[c-AllReduce]
}

// Call is one rank's part in a collective of a [Library].
type Call struct {
	Collective Collective

	// Dst and Src have one dtype, which has arithmetic. In a Broadcast they are the same. In an AllGather, Src is this
	// rank's part of Dst. In an AllReduce they may be the same. Otherwise they do not overlap.
	//
	// [device.Device.Locate] gives the address of one on a device. No work on them is under way.
	Dst, Src tensor.Buffer

	// DstCounts has the elements of each rank's part of Dst in an AllGather, and SrcCounts of Src in a ReduceScatter. An
	// AllToAll has both.
	DstCounts, SrcCounts []int

	// Op is that of an AllReduce or a ReduceScatter, and Root that of a Broadcast.
	Op   ReduceOp
	Root int
}

// HasEqualCounts tells whether all the call's counts are equal, which is all that NCCL's collectives take.
func (c Call) HasEqualCounts() bool {
	return len(slices.Compact(slices.Concat(c.DstCounts, c.SrcCounts))) <= 1
}

// dependsOnOrder tells whether the bits of the result depend on the order in which the ranks' elements are combined.
func (c Call) dependsOnOrder() bool {
	reduces := c.Collective == AllReduce || c.Collective == ReduceScatter
	return reduces && c.Src.DType().IsFloat() && c.Op != Min && c.Op != Max
}

// device returns nil for a call on host memory. One of the buffers may be empty, and then need not say where it lives.
func (c Call) device() *device.Device {
	if d := device.Of(c.Src); d != nil {
		return d
	}
	return device.Of(c.Dst)
}
