package local

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// offer is a rank's buffers for the all-reduce under way.
type offer struct {
	dst, src []byte
	_        [16]byte
}

// reduction is a rank's scratch space for AllReduce.
type reduction struct {
	dsts, srcs [][]byte
	token      [2]backend.Message
}

const (
	// Up to sharedBytes, the data has come with the check that the ranks agree.
	sharedBytes = 40
	// pieceBytes is how much a rank reduces before it looks whether the call has failed.
	pieceBytes = 4 << 20
)

// AllReduce has each rank reduce one slice, from all sources straight into all destinations.
func (e *end) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	if len(src.Bytes()) <= sharedBytes {
		return errors.ErrUnsupported
	}
	mine := &e.offers[e.rank]
	mine.dst, mine.src = dst.Bytes(), src.Bytes()
	err := e.barrier(ctx)
	if err == nil {
		err = e.reduceSlice(ctx, src.DType(), op)
	}
	if err == nil {
		err = e.barrier(ctx)
	}
	if err != nil {
		e.revoked.CompareAndSwap(nil, remote(e.blame(ctx, err)))
		e.lending.Lock()
		defer e.lending.Unlock()
	}
	mine.dst, mine.src = nil, nil
	return err
}

// blame returns what the other ranks are to hear of this one's failure.
func (e *end) blame(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return &backend.RankError{Rank: e.rank, Err: fmt.Errorf("%w: %w", backend.ErrAborted, context.Cause(ctx))}
}

func (e *end) reduceSlice(ctx context.Context, dtype tensor.DType, op backend.ReduceOp) error {
	e.lending.RLock()
	defer e.lending.RUnlock()
	defer func() {
		clear(e.dsts)
		clear(e.srcs)
	}()
	size := len(e.offers[e.rank].src)
	share := (size/e.size + cpu.LineSize) &^ (cpu.LineSize - 1)
	for from, end := e.rank*share, min((e.rank+1)*share, size); from < end; from += pieceBytes {
		if err := e.revoked.Load(); err != nil {
			return *err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		to := min(from+pieceBytes, end)
		e.dsts, e.srcs = e.dsts[:0], e.srcs[:0]
		for i := range e.offers {
			e.srcs = append(e.srcs, e.offers[i].src[from:to])
			e.dsts = append(e.dsts, e.offers[(e.rank+i)%e.size].dst[from:to])
		}
		kernel.Reduce(dtype, kernel.Op(op), e.dsts, e.srcs)
	}
	return nil
}

func (e *end) barrier(ctx context.Context) error {
	for distance := 1; distance < e.size; distance *= 2 {
		e.token[0].Peer, e.token[1].Peer = (e.rank+distance)%e.size, (e.rank-distance+e.size)%e.size
		if err := e.Exchange(ctx, e.token[:1], e.token[1:]); err != nil {
			return err
		}
	}
	return nil
}

// AddsInRankOrder tells package collective that AllReduce does.
func (*end) AddsInRankOrder() {}
