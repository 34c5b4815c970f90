package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// move is the operands of one step.
type move struct {
	*family
	dst, src int
	// saboteur is the rank on which the step fails by itself, or -1.
	saboteur int
}

// step pushes one random step on this rank, has the oracle take it on all, and often checks the result.
func (s *stack) step(ctx context.Context) {
	f := s.families[pick(s.random, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2)]
	m := move{f, s.random.IntN(len(f.tensors)), s.random.IntN(len(f.tensors)), -1}
	if s.random.IntN(25) == 0 {
		m.saboteur = s.random.IntN(s.session.Size())
	}
	what := pick(s.random,
		s.fill, s.fill, s.fill, s.mix, s.mix, s.clear, s.allReduce, s.allReduce, s.broadcast, s.allGather, s.send, s.push, s.pull)(ctx, m)
	if t, want := f.tensors[m.dst], f.cells[m.dst][s.rank]; s.random.IntN(3) > 0 {
		s.expect(ctx, what+" of "+f.key, t, want.failed, func() error { return want.check(tensor.Data[float32](t)) })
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

// op returns one of the forms that an op can take, which runs body, or fails on the saboteur.
func (s *stack) op(name string, m move, body func()) ops.Op {
	op := ops.Op{Name: name, Priority: pick(s.random, 0, 0, 1, -1), Pool: pick(s.random, "", "", sidePool)}
	crashes := s.random.IntN(2) == 0
	run := func(context.Context) error {
		switch {
		case m.saboteur != s.rank:
			body()
			return nil
		case crashes:
			panic(errPlanted)
		}
		return errPlanted
	}
	switch s.random.IntN(4) {
	case 0:
		op.Async = func(ctx context.Context, done callback.Done) { callback.Go(done, func() error { return run(ctx) }) }
	case 1: // it has another op do the work, and waits
		op.Run = func(ctx context.Context) error {
			var inner vars.Var
			s.engine.Push(ctx, ops.Op{Name: "inner " + name, Run: run}, vars.Overwrite(&inner))
			return s.engine.Wait(ctx, &inner)
		}
	default:
		op.Run = run
	}
	return op
}

func (s *stack) fill(ctx context.Context, m move) string {
	var mine pattern
	for rank := range m.cells[m.dst] {
		var p pattern
		for i := range p {
			p[i] = s.random.Float32()
		}
		if m.cells[m.dst][rank].overwrite(cell{p, rank == m.saboteur}); rank == s.rank {
			mine = p
		}
	}
	dst := m.tensors[m.dst]
	s.engine.Push(ctx, s.op("fill", m, func() { mine.fill(tensor.Data[float32](dst)) }), vars.Overwrite(dst))
	return "fill"
}

func (s *stack) mix(ctx context.Context, m move) string {
	write, update := vars.Write, s.random.IntN(2) == 0 && !s.fragile
	if update {
		write = vars.Update
	}
	for rank, src := range m.cells[m.src] {
		if dst := &m.cells[m.dst][rank]; !dst.failed && (!src.failed || !update) {
			dst.overwrite(cell{dst.with(src.pattern, blend), src.failed || rank == m.saboteur})
		}
	}
	dst, src := m.tensors[m.dst], m.tensors[m.src]
	s.engine.Push(ctx, s.op("mix", m, func() { combineInto(dst, src, blend) }), vars.Read(src), write(dst))
	return "mix"
}

func combineInto(dst, src *tensor.Tensor, combine func(a, b float32) float32) {
	data := tensor.Data[float32](dst)
	for i, x := range tensor.Data[float32](src) {
		data[i] = combine(data[i], x)
	}
}

func (s *stack) clear(ctx context.Context, m move) string {
	if !s.fragile {
		for rank := range m.cells[m.dst] {
			m.cells[m.dst][rank].failed = false
		}
		s.engine.Clear(ctx, m.tensors[m.dst])
	}
	return "clear"
}

// spread gives every rank's dst the result of a collective.
func (m move) spread(result cell) {
	result.failed = result.failed || m.saboteur >= 0
	for rank := range m.cells[m.dst] {
		m.cells[m.dst][rank].overwrite(result)
	}
}

// name is one of a few, so that names are used again while they are in flight.
func (s *stack) name() string { return pick(s.random, "a", "b", "c") }

func (s *stack) allReduce(ctx context.Context, m move) string {
	op, combine := collective.Sum, add
	if s.random.IntN(3) == 0 {
		op, combine = collective.Max, larger
	}
	m.spread(reduce(m.cells[m.src], combine))
	s.session.AllReduce(s.sabotaged(ctx, m), s.name(), m.tensors[m.dst], m.tensors[m.src], op, horovod.Priority(s.random.IntN(3)))
	return "allreduce"
}

func (s *stack) broadcast(ctx context.Context, m move) string {
	root := s.random.IntN(s.session.Size())
	m.spread(m.cells[m.src][root])
	s.session.Broadcast(s.sabotaged(ctx, m), s.name(), m.tensors[m.dst], m.tensors[m.src], root)
	return "broadcast"
}

func (s *stack) send(ctx context.Context, m move) string {
	from, to, name := s.random.IntN(s.session.Size()), s.random.IntN(s.session.Size()), s.name()
	if from == to {
		return "send to no other rank"
	}
	result := m.cells[m.src][from]
	result.failed = result.failed || m.saboteur == from || m.saboteur == to
	m.cells[m.dst][to].overwrite(result)
	switch s.rank {
	case from:
		s.session.Send(s.sabotaged(ctx, m), name, m.tensors[m.src], to)
	case to:
		s.session.Recv(s.sabotaged(ctx, m), name, m.tensors[m.dst], from)
	}
	return "send"
}

// allGather has each rank give another number of elements.
func (s *stack) allGather(ctx context.Context, m move) string {
	var all horovod.Output
	parts, src := slices.Clone(m.cells[m.src]), m.tensors[m.src]
	length := func(rank int) int { return src.Len() / (rank + 1) }
	s.session.AllGather(s.sabotaged(ctx, m), s.name(), &all, src.Slice(0, length(s.rank)))
	s.expect(ctx, "allgather of "+m.key, &all, reduce(parts, add).failed || m.saboteur >= 0, func() (err error) {
		data := tensor.Data[float32](all.Tensor())
		for rank, part := range parts {
			err, data = cmp.Or(err, part.check(data[:length(rank)])), data[length(rank):]
		}
		return err
	})
	s.engine.Free(ctx, &all, nil)
	return "allgather"
}
