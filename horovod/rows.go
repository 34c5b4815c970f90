package horovod

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// AllGather pushes an op that joins the ranks' src along the first dimension, in which they may differ.
func (s *Session) AllGather(ctx context.Context, name string, dst *Output, src *tensor.Tensor, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllGather, opts)
	r.setOutput(dst, src)
	r.setLayouts(src)
	r.rows(src)
	s.push(ctx, r)
}

// AllToAll pushes an op that sends the next counts[r] rows of src to rank r, and joins the rows that it receives in
// rank order. nil counts are equal ones.
func (s *Session) AllToAll(ctx context.Context, name string, dst *Output, src *tensor.Tensor, counts []int, opts ...Option) {
	r := s.beginRequest(ctx, name, kindAllToAll, opts)
	r.setOutput(dst, src)
	r.counts = slices.Clone(counts)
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

func (r *request) setOutput(dst *Output, src *tensor.Tensor) {
	r.output = dst
	r.setSrc(src)
	if dst != nil && staging.AnyOnDevice(src) {
		dst.releaseOnFree()
	}
}

// fillOutput has write take the rows that the ranks send. A rank that has joined has no output, and drops them.
func (t *task) fillOutput(counts []int, write func(dst tensor.Buffer) error) error {
	return cmp.Or(t.output, new(Output)).fill(t.layouts[0], counts, t.source(0), write)
}

func (x *executor) allGather(t *task) error {
	counts, err := x.gatherCounts(t.sourceRows())
	if err != nil {
		return err
	}
	return t.fillOutput(counts, func(dst tensor.Buffer) error { return x.group.AllGather(x.ctx, dst, t.source(0)) })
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
	return t.fillOutput(counts, func(dst tensor.Buffer) error { return x.swapRows(dst, src, counts, sent, l.rowLen()) })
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
