package horovod

import (
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// This file has the transfers of all-reduces and broadcasts.

// callBytes is the most that one call of the group moves of them. A back end shows no progress within a call, so a longer one
// might pass for a stall.
const callBytes = 16 << 20

// transferAlone moves a piece that does not go through the fusion buffer.
func (x *executor) transferAlone(key fusionKey, p *piece) error {
	dst, src := p.destination(), p.source()
	if dst.DType() == 0 {
		dst = tensor.NewBuffer(key.dtype, p.n)
	}
	step := callBytes / key.dtype.Size()
	for from := 0; from < p.n; from += step {
		to := min(from+step, p.n)
		if err := x.communicate(key, dst.Slice(from, to), kernel.SliceIfAny(src, from, to)); err != nil {
			return err
		}
	}
	if p.postscale != 1 {
		kernel.Convert(dst, dst, p.postscale)
	}
	return nil
}

// communicate runs an all-reduce or a broadcast. src is the zero Buffer if this rank supplies no data.
func (x *executor) communicate(key fusionKey, dst, src tensor.Buffer) error {
	if key.kind == kindAllReduce {
		return x.reduce(key.op, key.active, dst, src)
	}
	if !kernel.Same(dst.Bytes(), src.Bytes()) {
		copy(dst.Bytes(), src.Bytes())
	}
	return x.group.Broadcast(x.ctx, dst, key.root)
}

// reduce is an all-reduce over the active ranks. The others pass the zero Buffer as src.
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
	defer kernel.Divide(dst, active)
	return x.group.AllReduce(x.ctx, dst, src, collective.Sum)
}

// averageExactly gives every rank the active ranks' values, since in these dtypes their sum would round or overflow.
func (x *executor) averageExactly(active int, dst, src tensor.Buffer) error {
	step := max(packBytes/active/dst.DType().Size(), 1)
	all := tensor.NewBuffer(dst.DType(), active*min(step, dst.Len()))
	for from := 0; from < dst.Len(); from += step {
		out := dst.Slice(from, min(from+step, dst.Len()))
		values := all.Slice(0, active*out.Len())
		if err := x.group.AllGather(x.ctx, values, kernel.SliceIfAny(src, from, from+out.Len())); err != nil {
			return err
		}
		kernel.Reduce(dst.DType(), kernel.Average, [][]byte{out.Bytes()}, slices.Collect(slices.Chunk(values.Bytes(), len(out.Bytes()))))
	}
	return nil
}
