package horovod

import (
	"context"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Adasum is a reduce op for all-reduces of floats that adds gradients where they are orthogonal, and averages them
// where they are parallel. Tensor by tensor, up a binary tree of the ranks, it combines a and b into
//
//	(1 - a·b / 2|a|²) a + (1 - a·b / 2|b|²) b
const Adasum collective.ReduceOp = 64

// AllReduce pushes an op that combines the ranks' src element by element, and overwrites dst with the result.
// dst has the dtype and shape of src, and may be src. op is one of collective's, or [Adasum]. The dtype must have
// arithmetic.
func (s *Session) AllReduce(ctx context.Context, name string, dst, src *tensor.Tensor, op collective.ReduceOp, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllReduce, opts)
	r.setDst(dst)
	r.setSrc(src)
	r.setReduction(op)
	s.push(ctx, r)
}

// GroupedAllReduce is AllReduce of several tensors as one op, which succeeds or fails as a whole.
func (s *Session) GroupedAllReduce(ctx context.Context, name string, dsts, srcs []*tensor.Tensor, op collective.ReduceOp, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllReduce, opts)
	r.dsts, r.srcs = slices.Clone(dsts), slices.Clone(srcs)
	r.setReduction(op)
	s.push(ctx, r)
}

// AllReduceBuffers is a grouped all-reduce in place that blocks, for a runtime that only lends its memory. Once it has
// returned, nothing touches the buffers. If the use fails for any reason but a lost rank or an abort, they are unchanged.
//
// If ctx has ended, the use fails on all ranks. Once this rank has contributed, ctx no longer matters.
func (s *Session) AllReduceBuffers(ctx context.Context, name string, buffers []tensor.Buffer, op collective.ReduceOp, opts ...Option) error {
	if err := recording.Forbid(ctx, "Session.AllReduceBuffers"); err != nil {
		return err
	}
	v := vars.New(name)
	tensors := make([]*tensor.Tensor, len(buffers))
	for i, b := range buffers {
		if b.DType() != 0 {
			tensors[i] = tensor.On(v, b)
		}
	}
	var ended callback.Future
	r := s.beginRequest(ctx, name, kindAllReduce, opts)
	r.dsts, r.srcs = tensors, tensors
	r.setReduction(op)
	r.over, r.onComplete = []vars.Ref{v}, ended.Done
	s.push(ctx, r)

	// The engine's wait keeps a calling op's pool working. It gives up if the engine is closed, and the second does not.
	ctx = context.WithoutCancel(ctx)
	_ = s.engine.Wait(ctx, v)
	return ended.Wait(ctx)
}

// inPlaceAllReduce returns a template.
func inPlaceAllReduce(name string, t *tensor.Tensor, op collective.ReduceOp, opts ...Option) *request {
	r := newTemplate(address{name: name}, kindAllReduce, opts)
	r.setDst(t)
	r.setSrc(t)
	r.setReduction(op)
	return r
}

// setReduction completes the request of an all-reduce that has its tensors.
func (r *request) setReduction(op collective.ReduceOp) {
	dsts, srcs := r.dsts, r.srcs
	r.op = op
	r.setLayouts(srcs...)
	switch {
	case op > collective.Product && op != Adasum:
		r.invalidate("unknown %v", op)
	case op == Adasum && r.wire != 0:
		r.invalidate("Adasum cannot be compressed")
	case len(dsts) != len(srcs):
		r.invalidate("%d destinations for %d sources", len(dsts), len(srcs))
		return
	}
	for i, src := range srcs {
		if src == nil {
			continue
		}
		r.needLike(dsts[i], src)
		r.needArithmetic(src)
		if !src.DType().IsFloat() && (op == Adasum || r.scaled()) {
			r.invalidate("Adasum and scaling need floats, not %v", src)
		}
	}
}
