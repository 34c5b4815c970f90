//go:build linux || darwin

package mpi

import (
	"context"
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

const (
	// inlineBytes is the most data that has already come with the check that the ranks agree.
	inlineBytes = 40
	// pieceBytesPerRank cuts a long all-reduce. MPI allocates scratch memory for each call in proportion to its length,
	// and pays for every fresh page.
	pieceBytesPerRank = 1 << 20
)

// collective makes a blocking call of MPI. Nothing can interrupt it, so tend watches it and its context.
func (g *group) collective(ctx context.Context, call func() error) error {
	g.calls.Add(1)
	defer g.calls.Add(-1)
	// An abort is no reason to stay out: the other ranks may be inside already, and could then never return.
	if err := g.closed.Load(); err != nil {
		return *err
	}
	g.native.Store(&ctx)
	defer g.native.Store(nil)
	return call()
}

// reduction returns MPI's names for a reduction, if MPI gives the result that varflow defines, the order aside.
// It does not for half floats, for a NaN in a minimum, for an integer average, or, in Open MPI, for bytes that overflow.
func (g *group) reduction(dtype tensor.DType, op backend.ReduceOp) (mpiType, mpiOp handle, ok bool) {
	mpiType, ok = g.types[dtype]
	switch op {
	case backend.Average:
		mpiOp, ok = g.sum, ok && dtype.IsFloat()
	case backend.Min:
		mpiOp, ok = g.min, ok && !dtype.IsFloat()
	case backend.Max:
		mpiOp, ok = g.max, ok && !dtype.IsFloat()
	case backend.Product:
		mpiOp = g.prod
	default:
		mpiOp = g.sum
	}
	return mpiType, mpiOp, ok && !g.rankOrder
}

func (g *group) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	mpiType, mpiOp, ok := g.reduction(src.DType(), op)
	if !ok || len(src.Bytes()) <= inlineBytes {
		return errors.ErrUnsupported
	}
	if len(src.Bytes()) >= oneHostBytes {
		oneHost, err := g.onOneHost(ctx)
		if err != nil {
			return err
		}
		if oneHost {
			return errors.ErrUnsupported
		}
	}
	return g.collective(ctx, func() (err error) {
		step := min(pieceBytesPerRank*g.Size(), chunkBytes)
		for from := 0; from < len(src.Bytes()) && err == nil; from += step {
			in, out := src.Bytes()[from:], dst.Bytes()[from:]
			n := uintptr(min(len(in), step) / src.DType().Size())
			if kernel.Same(in, out) {
				err = g.call(g.allreduce, g.inPlace, uintptr(address(out)), n, mpiType, mpiOp, g.comm)
			} else {
				err = g.call(g.allreduce, uintptr(address(in)), uintptr(address(out)), n, mpiType, mpiOp, g.comm)
			}
		}
		if op == backend.Average {
			kernel.Divide(dst, g.Size())
		}
		return err
	})
}

func (g *group) ReduceScatter(ctx context.Context, dst, src tensor.Buffer, counts []int, op backend.ReduceOp) error {
	mpiType, mpiOp, ok := g.reduction(src.DType(), op)
	if size := len(src.Bytes()); !ok || size <= inlineBytes || size > math.MaxInt32 {
		return errors.ErrUnsupported
	}
	lengths, _ := layout(counts, 1)
	return g.collective(ctx, func() error {
		err := g.call(g.reduceScatter, uintptr(address(src.Bytes())), uintptr(address(room(dst))), uintptr(address(lengths)),
			mpiType, mpiOp, g.comm)
		if op == backend.Average {
			kernel.Divide(dst, g.Size())
		}
		return err
	})
}

func (g *group) Broadcast(ctx context.Context, buf tensor.Buffer, root int) error {
	if len(buf.Bytes()) <= inlineBytes {
		return errors.ErrUnsupported
	}
	return g.collective(ctx, func() error {
		for chunk := range slices.Chunk(buf.Bytes(), chunkBytes) {
			if err := g.call(g.bcast, uintptr(address(chunk)), uintptr(len(chunk)), g.bytes, uintptr(root), g.comm); err != nil {
				return err
			}
		}
		return nil
	})
}

func (g *group) AllGather(ctx context.Context, buf tensor.Buffer, counts []int) error {
	if len(buf.Bytes()) > math.MaxInt32 || slices.Max(counts)*buf.DType().Size() <= inlineBytes {
		return errors.ErrUnsupported
	}
	lengths, offsets := layout(counts, buf.DType().Size())
	return g.collective(ctx, func() error {
		return g.call(g.allgatherv, g.inPlace, 0, g.bytes,
			uintptr(address(buf.Bytes())), uintptr(address(lengths)), uintptr(address(offsets)), g.bytes, g.comm)
	})
}

func (g *group) AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	return g.collective(ctx, func() error {
		// Only some ranks' buffers may be too long for MPI's offsets, and all must then fall back.
		longest := int64(max(len(dst.Bytes()), len(src.Bytes())))
		if err := g.call(g.allreduce, g.inPlace, uintptr(unsafe.Pointer(&longest)), 1, g.types[tensor.I64], g.max, g.comm); err != nil {
			return err
		}
		if longest > math.MaxInt32 {
			return errors.ErrUnsupported
		}
		outLengths, outOffsets := layout(srcCounts, src.DType().Size())
		inLengths, inOffsets := layout(dstCounts, dst.DType().Size())
		return g.call(g.toAllv, uintptr(address(room(src))), uintptr(address(outLengths)), uintptr(address(outOffsets)), g.bytes,
			uintptr(address(room(dst))), uintptr(address(inLengths)), uintptr(address(inOffsets)), g.bytes, g.comm)
	})
}

// room gives an empty buffer an address of its own, since MPI refuses two arguments with the same one.
func room(b tensor.Buffer) []byte {
	if b.Len() == 0 {
		return make([]byte, 8)
	}
	return b.Bytes()
}

func layout(counts []int, unit int) (lengths, offsets []int32) {
	var offset int32
	for _, n := range counts {
		lengths, offsets = append(lengths, int32(n*unit)), append(offsets, offset)
		offset += int32(n * unit)
	}
	return lengths, offsets
}
