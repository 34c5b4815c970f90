package main

import "context"

// action is a step whose random choices have been made. It has two halves, so that one can be recorded and replayed
// while the other runs anew each time. Neither draws a random number.
type action struct {
	// predict has the oracle take the step on all ranks. It comes before each push or replay.
	predict func()
	// push makes this rank's calls.
	push func(ctx context.Context)
}

func (a action) take(ctx context.Context) {
	a.predict()
	a.push(ctx)
}

func sequence(actions ...action) action {
	return action{
		predict: func() {
			for _, a := range actions {
				a.predict()
			}
		},
		push: func(ctx context.Context) {
			for _, a := range actions {
				a.push(ctx)
			}
		},
	}
}

// move is the operands of one step.
type move struct {
	*family
	dst, src int
	// saboteur is the rank on which the step fails by itself, or -1.
	saboteur int
	// recorded says that the step may neither block nor derive a context.
	recorded bool
}

func (s *stack) newMove() move {
	f := s.families[pick(s.random, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2)]
	m := move{family: f, dst: s.random.IntN(len(f.tensors)), src: s.random.IntN(len(f.tensors)), saboteur: -1}
	if s.random.IntN(25) == 0 {
		m.saboteur = s.random.IntN(s.size)
	}
	return m
}

// step takes one random step.
func (s *stack) step(ctx context.Context) {
	s.steps++
	s.refillLarge(ctx)
	switch m, n := s.newMove(), s.random.IntN(100); {
	case n < 6:
		s.replay(ctx)
	case n < 8:
		s.join(ctx, m)
	case n < 10:
		s.checkpointStore(ctx, m)
	default:
		s.newAction(m).take(ctx)
	}
}

// newAction draws one of the steps that can also be recorded.
func (s *stack) newAction(m move) action {
	if s.random.IntN(2) == 0 {
		return pick(s.random, s.fill, s.fill, s.fill, s.fill, s.mix, s.mix, s.clear, s.copy)(m)
	}
	if m.recorded {
		m.saboteur = -1 // The calls below are sabotaged through a context of their own.
	}
	if s.random.IntN(40) == 0 { // This one is rare, since it waits for the disk.
		return s.checkpointFolder(m)
	}
	return pick(s.random, s.allReduce, s.allReduce, s.broadcast, s.allGather, s.send, s.push, s.push, s.pull)(m)
}

// checked often adds a check of dst. A result that is left unchecked flows into later steps with no reader in between.
func (s *stack) checked(f feature, m move, a action) action {
	if s.random.IntN(3) == 0 {
		return a
	}
	return sequence(a, s.expectDst(f, m))
}

func (s *stack) refillLarge(ctx context.Context) {
	for _, f := range s.families {
		for i := range f.tensors {
			if f.isLarge(i) {
				s.fill(move{family: f, dst: i, saboteur: -1}).take(ctx)
			}
		}
	}
}

// sabotaged returns a context that has ended, on the saboteur.
func (s *stack) sabotaged(ctx context.Context, m move) context.Context {
	if m.saboteur != s.rank {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	cancel(errPlanted)
	return ctx
}
