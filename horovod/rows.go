package horovod

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// AllGather pushes an op that joins the ranks' src along the first dimension, in which they may differ.
func (s *Session) AllGather(ctx context.Context, name string, dst *Output, src *tensor.Tensor, opts ...Option) {
	r := newRequest(newSignature(kindAllGather, src), opts)
	r.output, r.srcs = dst, []*tensor.Tensor{src}
	r.rows(src)
	s.push(ctx, name, r)
}

// AllToAll pushes an op that sends the next counts[r] rows of src to rank r, and joins the rows that it receives in
// rank order. nil counts are equal ones.
func (s *Session) AllToAll(ctx context.Context, name string, dst *Output, src *tensor.Tensor, counts []int, opts ...Option) {
	r := newRequest(newSignature(kindAllToAll, src), opts)
	r.output, r.srcs, r.counts = dst, []*tensor.Tensor{src}, slices.Clone(counts)
	rows, _ := r.rows(src)
	if counts == nil {
		r.counts = slices.Repeat([]int{rows / s.Size()}, s.Size())
	}
	left := rows
	for _, n := range r.counts {
		if left -= n; n < 0 || n > rows {
			left = math.MinInt / 2
		}
	}
	if left != 0 || len(r.counts) != s.Size() {
		r.refuse("the counts %v are not one for each of %d ranks, adding up to %d rows", r.counts, s.Size(), rows)
	}
	s.push(ctx, name, r)
}

// Share returns this rank's rows in a ReduceScatter of that many: an equal share, and one more for each of the first
// ranks if they do not divide.
func (s *Session) Share(rows int) (from, to int) {
	start := func(rank int) int { return rank*(rows/s.Size()) + min(rank, rows%s.Size()) }
	return start(s.Rank()), start(s.Rank() + 1)
}

// ReduceScatter pushes an op that combines the ranks' src as AllReduce does, and overwrites dst with this rank's
// [Session.Share] of the rows.
func (s *Session) ReduceScatter(ctx context.Context, name string, dst, src *tensor.Tensor, op collective.ReduceOp, opts ...Option) {
	r := newRequest(newSignature(kindReduceScatter, src), opts)
	if r.op, r.dsts, r.srcs = op, []*tensor.Tensor{dst}, []*tensor.Tensor{src}; op > collective.Product {
		r.refuse("ReduceScatter has no %v", op)
	}
	r.needArithmetic(src)
	if rows, ok := r.rows(src); ok {
		r.need(dst, src.DType(), src.Slice(s.Share(rows)).Shape())
	}
	s.push(ctx, name, r)
}

// Barrier pushes an op that writes each v, and ends when all ranks have reached theirs. So the later uses of v on any
// rank come after the earlier ones on all, and if v has failed on one rank it fails on all. Wait for v to block.
func (s *Session) Barrier(ctx context.Context, name string, v ...vars.Ref) {
	r := newRequest(newSignature(kindBarrier), nil)
	r.over = slices.Clone(v)
	s.push(ctx, name, r)
}

func (s *Session) allGather(t *task) error {
	l, src := t.layouts[0], t.source(0)
	counts, err := s.gatherCounts(t.sourceRows())
	if err != nil {
		return err
	}
	return s.data.AllGather(uncancelled, cmp.Or(t.output, new(Output)).resize(l, counts, src), src)
}

func (s *Session) allToAll(t *task) error {
	l, src, sent := t.layouts[0], t.source(0), t.counts
	if sent == nil {
		sent = make([]int, s.Size())
	}
	counts, err := s.swapCounts(sent)
	if err != nil {
		return err
	}
	return s.swapRows(cmp.Or(t.output, new(Output)).resize(l, counts, src), src, counts, sent, l.rowLen())
}

func (s *Session) reduceScatter(t *task) error {
	l := t.layouts[0]
	if t.active == s.Size() {
		return s.data.ReduceScatter(uncancelled, t.destination(0), t.source(0), t.op)
	}
	all := tensor.NewBuffer(l.dtype, l.len())
	err := s.reduce(t.op, t.active, all, t.source(0))
	from, _ := s.Share(l.shape[0])
	copy(t.destination(0).Bytes(), all.Slice(from*l.rowLen(), l.len()).Bytes())
	return err
}

// gatherCounts returns every rank's n.
func (s *Session) gatherCounts(n int) ([]int, error) {
	all := make([]int64, s.Size())
	err := s.data.AllGather(uncancelled, tensor.BufferOf(all), tensor.BufferOf([]int64{int64(n)}))
	return converted[int](all, 1), err
}

// swapCounts tells each rank its entry of counts, and returns what each has told this one.
func (s *Session) swapCounts(counts []int) ([]int, error) {
	told := make([]int64, s.Size())
	err := s.data.AllToAll(uncancelled, tensor.BufferOf(told), tensor.BufferOf(converted[int64](counts, 1)), nil, nil)
	return converted[int](told, 1), err
}

func (s *Session) swapRows(dst, src tensor.Buffer, dstRows, srcRows []int, rowLen int) error {
	if src.DType() == 0 {
		src = dst.Slice(0, 0)
	}
	return s.data.AllToAll(uncancelled, dst, src, converted[int](dstRows, rowLen), converted[int](srcRows, rowLen))
}

func converted[To, From int | int32 | int64](values []From, factor To) []To {
	out := make([]To, len(values))
	for i, x := range values {
		out[i] = To(x) * factor
	}
	return out
}
