package horovod

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// AllGather pushes an op that joins the ranks' src along the first dimension, in which they may differ.
func (s *Session) AllGather(ctx context.Context, name string, dst *Output, src *tensor.Tensor, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllGather, opts)
	r.output = dst
	r.setSrc(src)
	r.setLayouts(src)
	r.rows(src)
	s.push(ctx, r)
}

// AllToAll pushes an op that sends the next counts[r] rows of src to rank r, and joins the rows that it receives in
// rank order. nil counts are equal ones.
func (s *Session) AllToAll(ctx context.Context, name string, dst *Output, src *tensor.Tensor, counts []int, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllToAll, opts)
	r.output, r.counts = dst, slices.Clone(counts)
	r.setSrc(src)
	r.setLayouts(src)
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
		r.invalidate("the counts %v are not one for each of %d ranks, adding up to %d rows", r.counts, s.Size(), rows)
	}
	s.push(ctx, r)
}

// Barrier pushes an op that writes each v, and ends when all ranks have reached theirs. So the later uses of v on any
// rank come after the earlier ones on all, and if v has failed on one rank it fails on all. Wait for v to block.
func (s *Session) Barrier(ctx context.Context, name string, v ...vars.Ref) {
	r := s.beginRequest(ctx, name, kindBarrier, nil)
	r.over = slices.Clone(v)
	s.push(ctx, r)
}

func (x *executor) allGather(t *task) error {
	l, src := t.layouts[0], t.source(0)
	counts, err := x.gatherCounts(t.sourceRows())
	if err != nil {
		return err
	}
	return x.group.AllGather(x.ctx, cmp.Or(t.output, new(Output)).resize(l, counts, src), src)
}

func (x *executor) allToAll(t *task) error {
	l, src, sent := t.layouts[0], t.source(0), t.counts
	if sent == nil {
		sent = make([]int, x.size)
	}
	counts, err := x.swapCounts(sent)
	if err != nil {
		return err
	}
	return x.swapRows(cmp.Or(t.output, new(Output)).resize(l, counts, src), src, counts, sent, l.rowLen())
}

// gatherCounts returns every rank's n.
func (x *executor) gatherCounts(n int) ([]int, error) {
	all := make([]int64, 2*x.size)
	if err := x.group.AllGather(x.ctx, tensor.BufferOf(all), tensor.BufferOf(sealCounts(n))); err != nil {
		return nil, err
	}
	return openCounts(all)
}

// swapCounts tells each rank its entry of counts, and returns what each has told this one.
func (x *executor) swapCounts(counts []int) ([]int, error) {
	told := make([]int64, 2*x.size)
	if err := x.group.AllToAll(x.ctx, tensor.BufferOf(told), tensor.BufferOf(sealCounts(counts...)), nil, nil); err != nil {
		return nil, err
	}
	return openCounts(told)
}

// sealCounts puts its complement after each count, since the receiver allocates memory on its word.
func sealCounts(counts ...int) []int64 {
	sealed := make([]int64, 0, 2*len(counts))
	for _, n := range counts {
		sealed = append(sealed, int64(n), ^int64(n))
	}
	return sealed
}

// openCounts takes one sealed count from each rank.
func openCounts(sealed []int64) ([]int, error) {
	counts := make([]int, len(sealed)/2)
	for rank := range counts {
		n, complement := sealed[2*rank], sealed[2*rank+1]
		if n < 0 || n != ^complement {
			return nil, fmt.Errorf("the number of rows from rank %d is damaged: %w", rank, wire.ErrMalformed)
		}
		counts[rank] = int(n)
	}
	return counts, nil
}

func (x *executor) swapRows(dst, src tensor.Buffer, dstRows, srcRows []int, rowLen int) error {
	if src.DType() == 0 {
		src = dst.Slice(0, 0)
	}
	return x.group.AllToAll(x.ctx, dst, src, converted[int](dstRows, rowLen), converted[int](srcRows, rowLen))
}

func converted[To, From int | int32 | int64](values []From, factor To) []To {
	out := make([]To, len(values))
	for i, x := range values {
		out[i] = To(x) * factor
	}
	return out
}
