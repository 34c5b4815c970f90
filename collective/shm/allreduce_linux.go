package shm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// nativeBytes is the size from which saving copies matters more than the shared algorithm's one round.
const nativeBytes = 8 << 10

// AllReduce has each rank reduce one slice straight from the rings and into them, which saves two copies.
//
// Step i sends piece i of the input, reduces piece i-1, and collects piece i-2 of the result. A ring then holds at most
// four pieces, so no rank blocks for room while its peer blocks for data.
func (e *end) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	in, out, self := src.Bytes(), dst.Bytes(), e.job.Rank
	if len(in) < nativeBytes {
		return errors.ErrUnsupported
	}
	e.calls.RLock()
	defer e.calls.RUnlock()
	defer func() {
		clear(e.dsts)
		clear(e.srcs)
	}()
	share, size := wholeLines(len(in)/e.job.Size+1), e.pieceBytes()
	// In place, the old contents are in the cache anyway. A streamed result is copied from a ring, and one rank has none.
	x := exchange{streaming: len(out) >= streamingBytes && !kernel.Same(in, out) && e.job.Size > 1}
	piece := func(data []byte, rank, i int) []byte {
		if i < 0 {
			return nil
		}
		end := min((rank+1)*share, len(data))
		return data[min(rank*share+i*size, end):min(rank*share+(i+1)*size, end)]
	}

	for i := 0; (i-2)*size < share; i++ {
		if err := cmp.Or(e.monitor.Err(self), context.Cause(ctx)); err != nil {
			return err
		}
		for rank, p := range e.others {
			if err := e.sendPiece(ctx, &p.send, piece(in, rank, i)); err != nil {
				return err
			}
		}
		if err := e.reduce(ctx, &x, src.DType(), op, piece(out, self, i-1), piece(in, self, i-1)); err != nil {
			return err
		}
		for rank, p := range e.others {
			if err := e.receivePiece(ctx, &x, &p.recv, piece(out, rank, i-2)); err != nil {
				return err
			}
		}
	}
	return nil
}

// AddsInRankOrder tells package collective that AllReduce does.
func (*end) AddsInRankOrder() {}

// reduce combines one piece from every rank, into out and towards every rank.
func (e *end) reduce(ctx context.Context, x *exchange, dtype tensor.DType, op backend.ReduceOp, out, in []byte) error {
	if len(in) == 0 {
		return nil
	}
	e.dsts, e.srcs = e.dsts[:0], e.srcs[:0]
	for _, p := range e.peers {
		if p == nil {
			e.srcs = append(e.srcs, in)
			continue
		}
		operand, err := e.await(ctx, &p.recv, len(in))
		if err != nil {
			return err
		}
		result, err := e.await(ctx, &p.send, len(in))
		if err != nil {
			return err
		}
		e.srcs, e.dsts = append(e.srcs, operand), append(e.dsts, result)
	}
	if x.streaming {
		kernel.Reduce(dtype, kernel.Op(op), e.dsts, e.srcs)
		x.copyOut(out, e.dsts[0])
	} else {
		e.dsts = slices.Insert(e.dsts, 0, out)
		kernel.Reduce(dtype, kernel.Op(op), e.dsts, e.srcs)
	}
	for _, p := range e.others {
		e.publish(&p.send, len(in), true)
		e.release(&p.recv, len(in))
	}
	return nil
}

func (e *end) sendPiece(ctx context.Context, r *ring, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	frame, err := e.await(ctx, r, len(data))
	if err != nil {
		return err
	}
	copy(frame, data)
	e.publish(r, len(data), true)
	return nil
}

func (e *end) receivePiece(ctx context.Context, x *exchange, r *ring, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	frame, err := e.await(ctx, r, len(data))
	if err != nil {
		return err
	}
	x.copyOut(data, frame)
	e.release(r, len(data))
	return nil
}

// await returns the data of a ring's next frame, once this end may use it.
func (e *end) await(ctx context.Context, r *ring, size int) ([]byte, error) {
	wait := e.newWait()
	for !r.ready(size) {
		if !wait.Again() {
			if err := e.sleep(ctx, []need{{r, size}}); err != nil {
				return nil, err
			}
		}
	}
	if !r.sending && r.nextMark().size() != size {
		return nil, outOfStep(r)
	}
	return r.frame(size), nil
}
