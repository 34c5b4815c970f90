package horovod

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Gather pushes an op that looks rows up in a table that is spread over the ranks. Each rank's table is a block of the
// whole, of any number of rows, in rank order. indices is int32 or int64, and counts the rows of the whole table.
// The e-th row of dst becomes the row with the e-th index, or zero bytes if there is none.
//
// Only the rows asked for travel, once for each rank that asks. The backward pass is [Session.Scatter] of dst's
// gradient with the same indices, whose own gradient is zero.
func (s *Session) Gather(ctx context.Context, name string, dst, table, indices *tensor.Tensor, opts ...Option) {
	r := s.beginRequest(ctx, name, kindGather, opts)
	r.setDst(dst)
	r.srcs = []*tensor.Tensor{table, indices}
	r.setTable(table, dst, indices)
	s.push(ctx, r)
}

// Scatter is the transpose of [Session.Gather]. It pushes an op that overwrites each rank's block of the table with the
// sums of the rows of src whose indices name its rows, and drops the rows whose indices name none.
//
// Each rank adds its own rows in their order, and the ranks' sums are added in rank order. The backward pass is Gather.
func (s *Session) Scatter(ctx context.Context, name string, table, src, indices *tensor.Tensor, opts ...Option) {
	r := s.beginRequest(ctx, name, kindScatter, opts)
	r.setDst(table)
	r.srcs = []*tensor.Tensor{src, indices}
	r.setTable(table, src, indices)
	r.needArithmetic(table)
	s.push(ctx, r)
}

// setTable takes the layout of a table, and invalidates a call whose rows do not fit its indices.
func (r *request) setTable(table, rows, indices *tensor.Tensor) {
	r.setLayouts(table)
	if _, ok := r.rows(table); !ok || rows == nil || indices == nil {
		return
	}
	switch want := append(indices.Shape(), table.Shape()[1:]...); {
	case indices.DType() != tensor.I32 && indices.DType() != tensor.I64:
		r.invalidate("the indices are %v: want int32 or int64", indices)
	case rows.DType() != table.DType() || !slices.Equal(rows.Shape(), want):
		r.invalidate("the indices %v of the table %v make %v%v, not %v", indices, table, table.DType(), want, rows)
	}
}

// route is which rows go between this rank and the others.
type route struct {
	slots  []int // for each of this rank's indices, its place among the rows that it names, or -1
	named  int   // the number of distinct rows that it names
	to     []int // how many of those each rank holds
	served []int // the rows of this rank's block that the ranks name, rank after rank
	from   []int // how many of those each rank names
}

func (x *executor) route(table, indices *tensor.Tensor) (*route, error) {
	blocks, err := x.gatherCounts(table.Shape()[0])
	if err != nil {
		return nil, err
	}
	starts := make([]int, len(blocks)+1)
	for r, n := range blocks {
		starts[r+1] = starts[r] + n
	}
	onHost, err := staging.ToHost(x.ctx, indices.Buffer())
	if err != nil {
		return nil, err
	}
	r := &route{to: make([]int, len(blocks))}
	if indices.DType() == tensor.I32 {
		r.slots = converted[int](tensor.Elements[int32](onHost), 1)
	} else {
		r.slots = converted[int](tensor.Elements[int64](onHost), 1)
	}

	named := slices.DeleteFunc(slices.Clone(r.slots), func(i int) bool { return i < 0 || i >= starts[len(blocks)] })
	slices.Sort(named)
	named = slices.Compact(named)
	r.named = len(named)
	for e, index := range r.slots {
		var found bool
		if r.slots[e], found = slices.BinarySearch(named, index); !found {
			r.slots[e] = -1
		}
	}
	local, owner := make([]int64, len(named)), 0
	for i, index := range named {
		for index >= starts[owner+1] {
			owner++
		}
		local[i] = int64(index - starts[owner])
		r.to[owner]++
	}

	if r.from, err = x.swapCounts(r.to); err != nil {
		return nil, err
	}
	total := 0
	for _, n := range r.from {
		total += n
	}
	served := make([]int64, total)
	if err := x.swapRows(tensor.BufferOf(served), tensor.BufferOf(local), r.from, r.to, 1); err != nil {
		return nil, err
	}
	r.served = converted[int](served, 1)
	if slices.ContainsFunc(r.served, func(row int) bool { return row < 0 || row >= blocks[x.rank] }) {
		return nil, fmt.Errorf("the rows that the ranks ask of rank %d are damaged: %w", x.rank, wire.ErrMalformed)
	}
	return r, nil
}

func (x *executor) gather(t *task) error {
	r, err := x.route(t.srcs[0], t.srcs[1])
	if err != nil {
		return err
	}
	table := matrix{t.source(0), t.layouts[0].rowLen()}
	out, in := table.blank(len(r.served)), table.blank(r.named)
	if err := out.pick(x.ctx, table, r.served); err != nil {
		return err
	}
	if err := x.swapRows(in.Buffer, out.Buffer, r.to, r.from, table.rowLen); err != nil {
		return err
	}
	return matrix{t.destination(0), table.rowLen}.pick(x.ctx, in, r.slots)
}

func (x *executor) scatter(t *task) error {
	r, err := x.route(t.dsts[0], t.srcs[1])
	if err != nil {
		return err
	}
	rowLen := t.layouts[0].rowLen()
	src, err := matrix{t.source(0), rowLen}.wideOnHost(x.ctx)
	if err != nil {
		return err
	}
	out, in := src.blank(r.named), src.blank(len(r.served))
	out.add(src, r.slots)
	if err := x.swapRows(in.Buffer, out.Buffer, r.from, r.to, rowLen); err != nil {
		return err
	}
	return matrix{t.destination(0), rowLen}.spread(x.ctx, in, r.served)
}
