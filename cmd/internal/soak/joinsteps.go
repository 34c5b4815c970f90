package main

import (
	"context"
	"fmt"
)

// join has the ranks repeat an all-reduce different numbers of times, and then join. Some replay it, and some call it.
func (s *stack) join(ctx context.Context, m move) {
	const mostUses = 3
	uses := make([]int, s.size)
	for rank := range uses {
		uses[rank] = s.random.IntN(mostUses)
	}
	last := s.random.IntN(s.size)
	uses[last] = mostUses

	r, name := s.newReduction(), s.name()
	verify := s.expectDst(joins, m)
	reduceAndVerify := func(ctx context.Context) {
		s.session.AllReduce(ctx, name, m.tensors[m.dst], m.tensors[m.src], r.op, r.options...)
		verify.push(ctx)
	}
	if s.replaying = s.drawWhetherToReplay(); s.replaying {
		reduceAndVerify = s.record(ctx, reduceAndVerify)
	}
	for use := range mostUses {
		var active []cell
		for rank, c := range m.cells[m.src] {
			if use < uses[rank] {
				active = append(active, c)
			}
		}
		result := r.of(active)
		for rank := range uses {
			if use < uses[rank] {
				m.cells[m.dst][rank].overwrite(result)
			}
		}
		if use < uses[s.rank] {
			verify.predict()
			reduceAndVerify(ctx)
		}
	}
	s.replaying = false

	what := fmt.Sprintf("step %d, Join after %v uses", s.steps, uses)
	newest, err := s.session.Join(ctx)
	s.judge(what, err, false)
	if err == nil && newest != last {
		s.violate(what, fmt.Errorf("wrong value: the newest rank is %d, not %d", newest, last))
	}
	// A rank that has stood in for a use must have left its own dst alone.
	s.expectDst("", m).take(ctx)
}
