package main

import (
	"context"
	"slices"

	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// rule is how the store's updater combines the stored value with a sum.
func (s *stack) rule() func(stored, sum float32) float32 {
	switch {
	case s.mode == kvstore.Async:
		return larger // which does not depend on the order in which pushes arrive
	case s.fragile:
		return func(_, sum float32) float32 { return 2 * sum }
	}
	return blend
}

func (s *stack) update(_ context.Context, _ string, sum, stored *tensor.Tensor) error {
	combineInto(stored, sum, s.rule())
	return nil
}

func (s *stack) push(ctx context.Context, m move) string {
	pushes := slices.Clone(m.cells[m.src][:s.store.Workers()])
	for rank := range pushes {
		pushes[rank].failed = pushes[rank].failed || rank == m.saboteur
	}
	for rank, push := range pushes {
		if s.mode != kvstore.Async {
			push = reduce(pushes, add)
		}
		if m.spoiled[rank] = push.failed; !push.failed && (rank == 0 || s.mode == kvstore.Async) {
			m.stored = m.stored.with(push.pattern, s.rule())
		}
	}
	if s.store.IsWorker() {
		s.store.Push(s.sabotaged(ctx, m), m.key, m.tensors[m.src])
	}
	return "push"
}

func (s *stack) pull(ctx context.Context, m move) string {
	for rank := range s.store.Workers() {
		m.cells[m.dst][rank].overwrite(cell{m.stored, m.spoiled[rank] || rank == m.saboteur})
	}
	if !s.store.IsWorker() {
		return "pull"
	}
	if s.mode == kvstore.Async { // only between barriers is its value known
		s.judge("barrier", s.store.Barrier(ctx), false)
		defer func() { s.judge("barrier", s.store.Barrier(ctx), false) }()
	}
	s.store.Pull(s.sabotaged(ctx, m), m.key, m.tensors[m.dst])
	return "pull"
}
