package horovod

import (
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// This file has the transfers of all-reduces and broadcasts.

// chunkBytes is the most that one call of the group moves. A back end shows no progress within a call of its own, so a longer
// one might pass for a stall.
const chunkBytes = 16 << 20

// putInPlaceIfShifted moves a source that overlaps its destination at an offset there. Otherwise, in a tensor that is cut, the
// result of one part could overwrite the source of the next.
func (x *executor) putInPlaceIfShifted(t *task, i int) error {
	dst, src := t.destination(i), t.source(i)
	if !staging.Shifted(dst, src) {
		return nil
	}
	t.srcs = slices.Clone(t.srcs) // it may be a template's
	t.srcs[i] = t.dsts[i]
	return staging.Copy(x.ctx, dst, src)
}

// transferAlone moves a piece that does not go through the fusion buffer.
func (x *executor) transferAlone(key fusionKey, p *piece) error {
	dst := p.destination()
	if err := x.communicateInChunks(key, p.n, dst, p.source()); err != nil {
		return err
	}
	if dst.DType() == 0 || p.task.postscale == 1 {
		return nil
	}
	return staging.Convert(x.ctx, dst, dst, p.task.postscale)
}

// communicateInChunks is communicate for any number of elements. dst is the zero Buffer if this rank takes no result.
func (x *executor) communicateInChunks(key fusionKey, n int, dst, src tensor.Buffer) error {
	chunk := min(n, chunkBytes/key.dtype.Size())
	var dropped tensor.Buffer
	if dst.DType() == 0 {
		dropped = tensor.NewBuffer(key.dtype, chunk)
	}
	for from := 0; from < n; from += chunk {
		to := min(from+chunk, n)
		into := kernel.SliceIfAny(dst, from, to)
		if into.DType() == 0 {
			into = dropped.Slice(0, to-from)
		}
		if err := x.communicate(key, into, kernel.SliceIfAny(src, from, to)); err != nil {
			return err
		}
	}
	return nil
}

// communicate runs an all-reduce or a broadcast. src is the zero Buffer if this rank supplies no data.
func (x *executor) communicate(key fusionKey, dst, src tensor.Buffer) error {
	if key.kind == kindAllReduce {
		return x.reduce(key.op, key.active, dst, src)
	}
	if src.DType() != 0 && !staging.Same(dst, src) {
		if err := staging.Copy(x.ctx, dst, src); err != nil {
			return err
		}
	}
	return x.group.Broadcast(x.ctx, dst, key.root)
}

// reduce is an all-reduce over the active ranks. The others pass the zero Buffer as src, and have dst on the host.
func (x *executor) reduce(op collective.ReduceOp, active int, dst, src tensor.Buffer) error {
	partial := op == collective.Average && active < x.size
	if d := dst.DType(); partial && d != tensor.F32 && d != tensor.F64 {
		return x.averageExactly(active, dst, src)
	}
	if src.DType() == 0 {
		src = dst
		kernel.Identity(src, kernel.Op(op))
	}
	if !partial {
		return x.group.AllReduce(x.ctx, dst, src, op)
	}
	if err := x.group.AllReduce(x.ctx, dst, src, collective.Sum); err != nil {
		return err
	}
	sums := []staging.Operand{staging.InOut(dst)}
	return staging.Pieces(x.ctx, dst.Len(), staging.PieceLength(dst.DType()), sums, func(_, _ int, host []tensor.Buffer) error {
		kernel.Divide(host[0], active)
		return nil
	})
}

// averageExactly gives every rank the active ranks' values, since in these dtypes their sum would round or overflow.
func (x *executor) averageExactly(active int, dst, src tensor.Buffer) error {
	chunk := max(packBytes/active/dst.DType().Size(), 1)
	all := tensor.NewBuffer(dst.DType(), active*min(chunk, dst.Len()))
	operands := []staging.Operand{staging.Out(dst), staging.In(src)}
	return staging.Pieces(x.ctx, dst.Len(), chunk, operands, func(_, _ int, host []tensor.Buffer) error {
		out, own := host[0], host[1]
		values := all.Slice(0, active*out.Len())
		if err := x.group.AllGather(x.ctx, values, own); err != nil {
			return err
		}
		kernel.Reduce(dst.DType(), kernel.Average, [][]byte{out.Bytes()}, slices.Collect(slices.Chunk(values.Bytes(), len(out.Bytes()))))
		return nil
	})
}
