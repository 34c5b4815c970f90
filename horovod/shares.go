package horovod

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/base/share"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Share returns this rank's rows in a ReduceScatter or an AllGatherInto of that many: an equal share, and one more for each
// of the first ranks if they do not divide.
func (s *Session) Share(rows int) (from, to int) { return share.Of(rows, s.Rank(), s.Size()) }

// ReduceScatter pushes an op that combines the ranks' src as AllReduce does, and overwrites dst with this rank's
// [Session.Share] of the rows. dst may be those rows of src.
func (s *Session) ReduceScatter(ctx context.Context, name string, dst, src *tensor.Tensor, op collective.ReduceOp, opts ...Option) {
	r := s.beginRequest(ctx, name, kindReduceScatter, opts)
	r.setDst(dst)
	r.setSrc(src)
	r.setLayouts(src)
	r.op = op
	if op > collective.Product {
		r.invalidate("ReduceScatter has no %v", op)
	}
	r.needArithmetic(src)
	s.needShare(r, "dst", dst, src)
	s.push(ctx, r)
}

// AllGatherInto is the way back from [Session.ReduceScatter]. It pushes an op that overwrites dst with the ranks' src, each
// of which is that rank's [Session.Share] of the rows. In place, src is those rows of dst:
//
//	s.AllGatherInto(ctx, name, w, w.Slice(s.Share(rows)))
//
// It fails if a rank has joined, since that rank's rows would be missing.
func (s *Session) AllGatherInto(ctx context.Context, name string, dst, src *tensor.Tensor, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllGatherInto, opts)
	r.setDst(dst)
	r.setSrc(src)
	r.setLayouts(dst)
	s.needShare(r, "src", src, dst)
	s.push(ctx, r)
}

// needShare invalidates a call whose share is not like this rank's of the whole. It leaves a nil tensor to the engine.
func (s *Session) needShare(r *request, argument string, share, whole *tensor.Tensor) {
	rows, ok := r.rows(whole)
	if !ok || share == nil {
		return
	}
	from, to := s.Share(rows)
	shape := whole.Shape()
	shape[0] = to - from
	if share.DType() != whole.DType() || !slices.Equal(share.Shape(), shape) {
		r.invalidate("%s is %v, and has to be %v%v", argument, share, whole.DType(), slices.Clone(shape))
	}
}

func (x *executor) reduceScatter(t *task) error {
	if !t.partial {
		return x.group.ReduceScatter(x.ctx, t.destination(0), t.source(0), t.op)
	}
	// Only an all-reduce can do without some ranks' data.
	l := t.layouts[0]
	all := tensor.NewBuffer(l.dtype, l.len())
	key := fusionKey{kind: kindAllReduce, op: t.op, dtype: l.dtype, active: t.active}
	if err := x.communicateInChunks(key, l.len(), all, t.source(0)); err != nil {
		return err
	}
	return staging.Copy(x.ctx, t.destination(0), x.shareIn(all, t, x.rank))
}
