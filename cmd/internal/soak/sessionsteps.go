package main

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// spread gives every rank's dst the result of a collective.
func (m move) spread(result cell) {
	result.failed = result.failed || m.saboteur >= 0
	for rank := range m.cells[m.dst] {
		m.cells[m.dst][rank].overwrite(result)
	}
}

// name is one of a few, so that names are used again while they are in flight.
func (s *stack) name() string { return pick(s.random, "a", "b", "c") }

// reduction is a kind of all-reduce.
type reduction struct {
	feature feature
	op      collective.ReduceOp
	options []horovod.Option
	// of returns the result, given the cells of the ranks that take part.
	of func(cells []cell) cell
}

func (s *stack) newReduction() reduction {
	r := reduction{feature: allReduces, op: collective.Sum, of: func(cells []cell) cell { return reduce(cells, add) }}
	switch s.random.IntN(6) {
	case 0:
		r.op, r.of = collective.Max, func(cells []cell) cell { return reduce(cells, larger) }
	case 1:
		r.op, r.of = collective.Average, average
	case 2:
		r = compressedSum(tensor.BF16, func(x float32) float32 { return tensor.ToBFloat16(x).Float32() })
	case 3:
		if s.size <= 4 { // With more ranks, a few sums in a row overflow it.
			r = compressedSum(tensor.F16, func(x float32) float32 { return tensor.ToFloat16(x).Float32() })
		}
	}
	r.options = append(r.options, horovod.Priority(s.random.IntN(3)))
	return r
}

func average(cells []cell) cell {
	sum := reduce(cells, add)
	sum.pattern = sum.mapped(func(x float32) float32 { return x / float32(len(cells)) })
	return sum
}

func compressedSum(dtype tensor.DType, round func(float32) float32) reduction {
	const prescale = 0.25
	return reduction{
		feature: compressedReduces, op: collective.Sum, options: []horovod.Option{horovod.Compress(dtype), horovod.Prescale(prescale)},
		of: func(cells []cell) cell {
			cells = slices.Clone(cells)
			for i, c := range cells {
				cells[i].pattern = c.mapped(func(x float32) float32 { return round(x * prescale) })
			}
			sum := reduce(cells, add)
			sum.pattern = sum.mapped(round)
			return sum
		},
	}
}

func (s *stack) allReduce(m move) action {
	r, name := s.newReduction(), s.name()
	return s.checked(r.feature, m, action{
		predict: func() { m.spread(r.of(m.cells[m.src])) },
		push: func(ctx context.Context) {
			s.session.AllReduce(s.sabotaged(ctx, m), name, m.tensors[m.dst], m.tensors[m.src], r.op, r.options...)
		},
	})
}

func (s *stack) broadcast(m move) action {
	root, name := s.random.IntN(s.size), s.name()
	return s.checked(broadcasts, m, action{
		predict: func() { m.spread(m.cells[m.src][root]) },
		push: func(ctx context.Context) {
			s.session.Broadcast(s.sabotaged(ctx, m), name, m.tensors[m.dst], m.tensors[m.src], root)
		},
	})
}

func (s *stack) send(m move) action {
	from, name := s.random.IntN(s.size), s.name()
	to := (from + 1 + s.random.IntN(s.size-1)) % s.size
	counted := sends
	if s.rank != to {
		counted = ""
	}
	return s.checked(counted, m, action{
		predict: func() {
			result := m.cells[m.src][from]
			result.failed = result.failed || m.saboteur == from || m.saboteur == to
			m.cells[m.dst][to].overwrite(result)
		},
		push: func(ctx context.Context) {
			switch s.rank {
			case from:
				s.session.Send(s.sabotaged(ctx, m), name, m.tensors[m.src], to)
			case to:
				s.session.Recv(s.sabotaged(ctx, m), name, m.tensors[m.dst], from)
			}
		},
	})
}

// allGather has each rank give another number of rows.
func (s *stack) allGather(m move) action {
	name := s.name()
	rowsOf := func(rank int) int { return m.rows / (rank + 1) }
	verify := s.expect(allGathers, m.key, &m.gathered, m.gathered.Tensor, func() expectation {
		want := expectation{failed: anyFailed(m.cells[m.src]) || m.saboteur >= 0}
		for rank, part := range m.cells[m.src] {
			want.stretches = append(want.stretches, stretch{part.pattern, rowsOf(rank) * rowLength})
		}
		return want
	})
	return action{
		predict: verify.predict,
		push: func(ctx context.Context) {
			s.session.AllGather(s.sabotaged(ctx, m), name, &m.gathered, m.tensors[m.src].Slice(0, rowsOf(s.rank)))
			verify.push(ctx)
		},
	}
}
