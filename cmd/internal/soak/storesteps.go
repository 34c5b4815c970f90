package main

import (
	"context"
	"slices"

	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// push makes a round in which no worker, some or all push rows. It often pulls the result.
func (s *stack) push(m move) action {
	selections := make([]selection, s.store.Workers()) // nil for a worker that pushes all of src
	counted, sparseShare := densePushes, pick(s.random, 0, 0, 0.5, 1)
	if s.storeSetup.quantize != nil {
		counted = compressedPushes
	}
	for rank := range selections {
		if s.random.Float64() < sparseShare {
			selections[rank], counted = newSelection(s.random, m.family), sparsePushes
			if s.random.IntN(8) == 0 {
				selections[rank] = selection{}
			}
		}
	}
	round := action{predict: func() { s.predictRound(m, selections) }, push: s.pushCall(m, selections)}

	switch n := s.random.IntN(4); {
	case n == 0 || !s.canPull(m):
	case n == 1 && counted != sparsePushes && s.storeSetup.mode != kvstore.Async:
		round = sequence(round, s.pullWith(m, nil, nil))
		round.push = s.asWorker(func(ctx context.Context) {
			s.store.PushPull(s.sabotaged(ctx, m), m.key, m.tensors[m.dst], m.tensors[m.src])
		})
		round = sequence(round, s.expectPulled(counted, m))
	default:
		round = sequence(round, s.pullAll(m), s.expectPulled(counted, m))
	}
	if s.fragile && s.storeSetup.quantize != nil {
		// A residual would outlive a round that has failed unforeseen, so each round begins with none.
		return sequence(s.initKey(m), round)
	}
	return round
}

// asWorker returns a function that does nothing on a dedicated server.
func (s *stack) asWorker(call func(ctx context.Context)) func(ctx context.Context) {
	if s.store.IsWorker() {
		return call
	}
	return func(context.Context) {}
}

func (s *stack) pushCall(m move, selections []selection) func(ctx context.Context) {
	src := m.tensors[m.src]
	if !s.store.IsWorker() || selections[s.rank] == nil {
		return s.asWorker(func(ctx context.Context) { s.store.Push(s.sabotaged(ctx, m), m.key, src) })
	}
	mine := selections[s.rank]
	if len(mine) == 0 {
		src = src.Slice(0, 0)
	}
	indices := mine.indices(src.Shape()[0])
	return func(ctx context.Context) { s.store.PushRows(s.sabotaged(ctx, m), m.key, src, indices) }
}

func (s *stack) predictRound(m move, selections []selection) {
	pushes := slices.Clone(m.cells[m.src][:len(selections)])
	for rank := range pushes {
		pushes[rank].failed = pushes[rank].failed || rank == m.saboteur
	}
	setup := s.storeSetup
	async := setup.mode == kvstore.Async
	for rank, rows := range selections {
		push := &pushes[rank]
		m.spoiled[rank] = push.failed || !async && anyFailed(pushes)
		switch {
		case m.spoiled[rank]:
			continue
		case rows != nil:
			push.pattern = rows.scatter(push.pattern)
		case setup.quantize != nil:
			push.pattern = setup.compress(push.pattern, &m.residuals[rank])
		}
		if async {
			m.stored = m.stored.with(push.pattern, setup.rule)
		}
	}
	if !async && !anyFailed(pushes) {
		m.stored = m.stored.with(reduce(pushes, add).pattern, setup.rule)
	}
}

// initKey makes a key zeros again.
func (s *stack) initKey(m move) action {
	return action{
		predict: func() {
			m.keyState = keyState{}
			clear(m.spoiled)
		},
		push: s.asWorker(func(ctx context.Context) { s.store.InitTable(ctx, m.key, tensor.F32, m.rows, rowLength) }),
	}
}

// canPull is false where a pull needs barriers, and those cannot be recorded.
func (s *stack) canPull(m move) bool { return !m.recorded || s.storeSetup.mode != kvstore.Async }

func (s *stack) pull(m move) action {
	if !s.canPull(m) {
		return s.push(m)
	}
	if s.random.IntN(2) == 0 {
		return sequence(s.pullAll(m), s.expectPulled(densePulls, m))
	}
	rows := newSelection(s.random, m.family)
	call, result := s.store.PullRows, rows.keep
	if s.random.IntN(2) == 0 {
		call, result = s.store.LookUpRows, rows.lookUp
	}
	indices := rows.indices(m.rows)
	pull := s.pullWith(m, result, func(ctx context.Context) { call(ctx, m.key, m.tensors[m.dst], indices) })
	return sequence(pull, s.expectPulled(sparsePulls, m))
}

func (s *stack) pullAll(m move) action {
	return s.pullWith(m, nil, func(ctx context.Context) { s.store.Pull(ctx, m.key, m.tensors[m.dst]) })
}

// pullWith returns a pull by call. That gives dst the result of the stored value, or all of it if result is nil.
func (s *stack) pullWith(m move, result func(stored pattern) pattern, call func(ctx context.Context)) action {
	return action{
		predict: func() {
			pulled := m.stored
			if result != nil {
				pulled = result(pulled)
			}
			for rank := range s.store.Workers() {
				m.cells[m.dst][rank].overwrite(cell{pulled, m.spoiled[rank] || rank == m.saboteur})
			}
		},
		push: s.asWorker(func(ctx context.Context) {
			if s.storeSetup.mode == kvstore.Async { // only between barriers is its value known
				s.judge("barrier", s.store.Barrier(ctx), false)
				defer func() { s.judge("barrier", s.store.Barrier(ctx), false) }()
			}
			call(s.sabotaged(ctx, m))
		}),
	}
}

// expectPulled checks dst, which counts only where it has been pulled.
func (s *stack) expectPulled(counted feature, m move) action {
	if !s.store.IsWorker() {
		counted = ""
	}
	return s.expectDst(counted, m)
}
