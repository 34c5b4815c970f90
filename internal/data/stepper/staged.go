package stepper

import (
	"context"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
)

// A driver has no kernels, so weights and gradients on a device are stepped on the host, a piece at a time. The state is
// always on the host, and never travels. A formula treats each element alone, so the pieces do not change the bits.
//
// A step that fails before it has changed anything, as when the device is out of memory, returns a dep.Refusal. Its op
// then leaves the weights and the state good, and the next step can succeed. Any other failure spoils both.

func (s *Step) onDevice() bool { return staging.AnyOnDevice(s.weights, s.grad) }

// WithoutRefusal returns the error of a step without the mark that says that it has changed nothing.
func WithoutRefusal(err error) error {
	if refusal, ok := err.(dep.Refusal); ok { //nolint:errorlint // as in the engine, a wrapped one does not count
		return refusal.Cause
	}
	return err
}

// descendStaged is descendRuns for operands whose weights or gradient are on a device. Only the runs are copied.
func descendStaged(ctx context.Context, d kernel.Descent, all operands, runs []Run) error {
	length := min(staging.PieceLength(all.weights.DType()), staging.PieceLength(all.grad.DType()))
	pieces := divideRuns(runs, length)
	changed := false
	err := staging.Rounds(ctx, len(pieces),
		func(i int) []staging.Operand {
			weights := make([]tensor.Buffer, len(pieces[i]))
			for j, run := range pieces[i] {
				weights[j] = run.of(all.weights)
			}
			grad := Run{From: i * length, Len: totalLen(pieces[i])}.of(all.grad)
			return []staging.Operand{staging.InOut(weights...), staging.In(grad)}
		},
		func(i int, host []tensor.Buffer) error {
			changed = true
			var place Run // of a run in the piece
			for _, run := range pieces[i] {
				place = Run{From: place.end(), Len: run.Len}
				part := all.sliceState(run.From, run.end())
				part.weights, part.grad = place.of(host[0]), place.of(host[1])
				descend(ctx, d, part)
			}
			return nil
		})
	if err != nil && !changed {
		return dep.Refusal{Cause: err}
	}
	return err
}

// divideRuns cuts and groups runs into pieces that each have length elements, except for the last. It joins the runs
// that touch, since each costs a copy.
func divideRuns(runs []Run, length int) (pieces [][]Run) {
	room := 0
	for _, rest := range runs {
		for rest.Len > 0 {
			if room == 0 {
				pieces, room = append(pieces, nil), length
			}
			n := min(rest.Len, room)
			piece := &pieces[len(pieces)-1]
			if last := len(*piece) - 1; last >= 0 && (*piece)[last].end() == rest.From {
				(*piece)[last].Len += n
			} else {
				*piece = append(*piece, Run{From: rest.From, Len: n})
			}
			rest = Run{From: rest.From + n, Len: rest.Len - n}
			room -= n
		}
	}
	return pieces
}

// applyStaged is Apply for a step whose weights or gradient are on a device. The rule gets whole copies of those.
func (r UserRule) applyStaged(ctx context.Context, s *Step) (err error) {
	host := *s
	if host.weights, err = staging.TensorToHost(ctx, s.weights); err != nil {
		return dep.Refusal{Cause: err}
	}
	if host.grad, err = staging.TensorToHost(ctx, s.grad); err != nil {
		return dep.Refusal{Cause: err}
	}
	if err := r.Apply(ctx, &host); err != nil || !s.weights.OnDevice() {
		return err
	}
	return staging.Copy(ctx, s.weights.Buffer(), host.weights.Buffer())
}
