package main

import (
	"context"
	"errors"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// op returns one of the forms that an op can take, which runs body, or fails on the saboteur.
func (s *stack) op(name string, m move, body func() error) ops.Op {
	form := s.random.IntN(5)
	crashes := s.random.IntN(2) == 0 && form != 0 // A kernel has faults, and no panics.
	run := func(context.Context) error {
		switch {
		case m.saboteur != s.rank:
			return body()
		case crashes:
			panic(errPlanted)
		}
		return errPlanted
	}
	op := ops.Op{Name: name}
	switch form {
	case 0:
		op = s.device.queue.Op(name, func(ctx context.Context, stream device.Stream) error {
			mockdevice.Launch(stream, func() error { return run(ctx) })
			return nil
		})
	case 1:
		op.Async = func(ctx context.Context, done callback.Done) { callback.Go(done, func() error { return run(ctx) }) }
	case 2: // it has another op do the work, and waits
		op.Run = func(ctx context.Context) error {
			var inner vars.Var
			s.engine.Push(ctx, ops.Op{Name: "inner " + name, Run: run}, vars.Overwrite(&inner))
			return s.engine.Wait(ctx, &inner)
		}
	default:
		op.Run = run
	}
	op.Priority, op.Pool = pick(s.random, 0, 0, 1, -1), pick(s.random, "", "", sidePool)
	return op
}

func (s *stack) fill(m move) action {
	patterns := make([]pattern, s.size)
	for rank := range patterns {
		patterns[rank] = patterns[rank].mapped(func(float32) float32 { return 2*s.random.Float32() - 1 })
	}
	dst := m.tensors[m.dst]
	op := s.op("fill", m, func() error { return s.device.fill(dst, patterns[s.rank]) })
	return s.checked(engineOps, m, action{
		predict: func() {
			for rank, p := range patterns {
				m.cells[m.dst][rank].overwrite(cell{p, rank == m.saboteur})
			}
		},
		push: func(ctx context.Context) { s.engine.Push(ctx, op, vars.Overwrite(dst)) },
	})
}

func (s *stack) mix(m move) action {
	write, update := vars.Write, s.random.IntN(2) == 0 && !s.fragile
	if update {
		write = vars.Update
	}
	dst, src := m.tensors[m.dst], m.tensors[m.src]
	op := s.op("mix", m, func() error {
		to, err1 := s.device.elements(dst)
		from, err2 := s.device.elements(src)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		combineInto(to, from, blend)
		return nil
	})
	return s.checked(engineOps, m, action{
		predict: func() {
			for rank, src := range m.cells[m.src] {
				if dst := &m.cells[m.dst][rank]; !dst.failed && (!src.failed || !update) {
					dst.overwrite(cell{dst.with(src.pattern, blend), src.failed || rank == m.saboteur})
				}
			}
		},
		push: func(ctx context.Context) { s.engine.Push(ctx, op, vars.Read(src), write(dst)) },
	})
}

func (s *stack) clear(m move) action {
	if s.fragile { // It would show data that the oracle does not know.
		return s.fill(m)
	}
	return s.checked(engineOps, m, action{
		predict: func() {
			for rank := range m.cells[m.dst] {
				m.cells[m.dst][rank].failed = false
			}
		},
		push: func(ctx context.Context) { s.engine.Clear(ctx, m.tensors[m.dst]) },
	})
}

func (s *stack) copy(m move) action {
	return s.checked(copies, m, action{
		predict: func() {
			for rank, src := range m.cells[m.src] {
				m.cells[m.dst][rank].overwrite(src)
			}
		},
		push: func(ctx context.Context) { device.Copy(ctx, s.engine, m.tensors[m.dst], m.tensors[m.src]) },
	})
}
