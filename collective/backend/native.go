package backend

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/tensor"
)

// ReduceOp is a way to combine the ranks' elements.
type ReduceOp uint8

// The reduce ops. Average divides the sum by the number of ranks; for integers it is the exact sum, truncated toward
// zero. Other integer results wrap around.
const (
	Sum ReduceOp = iota
	Average
	Min
	Max
	Product
)

func (op ReduceOp) String() string {
	if op > Product {
		return fmt.Sprintf("ReduceOp(%d)", uint8(op))
	}
	return [...]string{"sum", "average", "min", "max", "product"}[op]
}

// The native collectives of a Backend. Each is called on all ranks, in groups of two or more, after the ranks have
// been found to agree on the call. Counts are in elements, one for each rank. The rules of Exchange for buffers and
// failures hold.
//
// They are given only the dtypes that have arithmetic. A reduction of any other has been refused, and the other calls get
// such data as tensor.U8, with counts in bytes.
//
// A reduction gives the shared algorithm's result for every value. So half floats accumulate in float32 and are rounded once,
// subnormals are not flushed, a sum of -0s is -0, and Min and Max keep a NaN and put -0 below 0. Only the order in which
// floats are added or multiplied is free, unless [Job.RankOrder] is set.
//
// To leave a call to the shared algorithm, return [errors.ErrUnsupported] on every rank, having sent nothing.
type (
	// AllReducer gives all ranks identical results. dst is src, or does not overlap it.
	AllReducer interface {
		AllReduce(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error
	}

	// Broadcaster copies the root's buf to the others'.
	Broadcaster interface {
		Broadcast(ctx context.Context, buf tensor.Buffer, root int) error
	}

	// AllGatherer fills in the other ranks' parts of buf. This rank's is in place already.
	AllGatherer interface {
		AllGather(ctx context.Context, buf tensor.Buffer, counts []int) error
	}

	// ReduceScatterer reduces src, and leaves this rank's part in dst, which does not overlap src.
	ReduceScatterer interface {
		ReduceScatter(ctx context.Context, dst, src tensor.Buffer, counts []int, op ReduceOp) error
	}

	// AllToAller sends the r-th part of src to rank r, and fills the r-th part of dst from it. They do not overlap.
	AllToAller interface {
		AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error
	}
)
