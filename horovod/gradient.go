package horovod

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"go.uber.org/zap"

	"github.com/varflow/varflow/internal/fanout"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// gradient is what one [update] knows of one slot's gradient.
type gradient struct {
	*slot
	// used says that some pass has given the sum a value on this rank. It is set by the pushes, and the rest by ops.
	used bool

	cancelled  error   // the cause of a pass's context, if that had ended by the pass's turn
	err        error   // why the gradient fails the update
	failedOp   string  // the op that found err
	overflowed bool    // under loss scaling: the combined gradient is not finite
	norm       float64 // of the combined gradient
}

// addPass takes the Grads as one backward pass has left them.
func (u *update) addPass(ctx context.Context) {
	u.passes++
	committed := context.WithoutCancel(ctx)
	var unwritten []string
	someWritten := false
	for i := range u.gradients {
		g := &u.gradients[i]
		for _, grad := range g.grads {
			written, spent := u.grads.status(grad)
			someWritten = someWritten || written
			if !written && u.cfg.SkipUnused {
				continue
			}
			if !written {
				unwritten = append(unwritten, g.name)
			}
			if !g.inPlace() {
				if spent {
					// It was filled outside the engine, or not at all. An error in it is that of an earlier pass.
					u.session.engine.Clear(committed, grad)
				}
				u.pushAddition(ctx, committed, g, grad)
			}
			g.used = true
		}
	}
	if someWritten && len(unwritten) > 0 {
		u.warnUnwritten.Do(func() {
			u.warn("ops have written some gradients of a pass and not others, which count as what they still hold: "+
				"if those parameters were not used, set SkipUnused",
				zap.Strings("unwritten", unwritten[:min(len(unwritten), namesInWarning)]), zap.Int("count", len(unwritten)))
		})
	}
}

// pushAddition pushes an op that adds grad to the sum, or begins the sum with it.
func (u *update) pushAddition(ctx, committed context.Context, g *gradient, grad *tensor.Tensor) {
	first, write := !g.used, vars.Write
	if first {
		write = vars.Overwrite
	}
	u.session.engine.Push(committed, ops.Op{Name: "accumulate " + g.name, Run: func(opCtx context.Context) error {
		g.cancelled = cmp.Or(g.cancelled, context.Cause(ctx))
		fanout.Ranges(opCtx, "help accumulate", grad.Len(), func(_, from, to int) {
			sum, addend := g.sum.Buffer().Slice(from, to), grad.Buffer().Slice(from, to)
			if first {
				kernel.Convert(sum, addend, 1)
			} else {
				kernel.Accumulate(sum, addend)
			}
		})
		return nil
	}}, vars.Read(grad), write(g.sum))
}

// pushReduction pushes the all-reduce of the sum, and the check of its result. ctx is the caller's: if it has ended by
// the all-reduce's turn, this rank contributes its cause.
func (u *update) pushReduction(ctx, committed context.Context, g *gradient) {
	e := u.session.engine
	if !g.used {
		e.Push(committed, ops.Op{Name: "zero " + g.name, Run: func(context.Context) error {
			clear(g.sum.Buffer().Bytes())
			return nil
		}}, vars.Overwrite(vars.Of(g.sum)))
	}

	r := *g.reduction
	r.also = []vars.Access{vars.Overwrite(g.checked), vars.Read(u.scale)}
	r.inspect = func(opCtx context.Context) error {
		if err := cmp.Or(g.cancelled, context.Cause(ctx)); err != nil {
			return err
		}
		if u.scale.canShrink() {
			return nil // an overflow is no fault, and every rank will find it in the result
		}
		return g.checkOwn(opCtx)
	}
	r.report = func(err error) {
		if err != nil {
			g.err, g.failedOp = err, "allreduce grad "+g.name
		}
	}
	u.session.push(committed, "grad "+g.name, &r)

	e.Push(committed, ops.Op{Name: "check " + g.name, Run: func(ctx context.Context) error {
		if g.err == nil {
			g.checkCombined(ctx, u.scale.canShrink())
		}
		return nil
	}}, vars.Read(g.sum), vars.Read(u.scale), vars.Write(g.checked))
}

// checkOwn finds what would spoil the combined gradient while it is still known to be this rank's doing.
func (g *gradient) checkOwn(ctx context.Context) error {
	top := largest(ctx, g.sum.Buffer())
	if !isFinite(top) {
		return fmt.Errorf("the gradient is %w", ErrNotFinite)
	}
	r, dtype := g.reduction, g.sum.DType()
	if r.prescale != 1 && !staysFinite(top, dtype, r.prescale, dtype) {
		return fmt.Errorf("Prescale overflowed: the gradient reaches %v, which times %v is %w", top, r.prescale, ErrNotFinite)
	}
	if r.wire != 0 && !staysFinite(top, dtype, r.prescale, r.wire) {
		return fmt.Errorf("compression overflowed: the gradient reaches %v, which is %w as %v", top*math.Abs(r.prescale), ErrNotFinite, r.wire)
	}
	return nil
}

// checkCombined takes the norm of the combined gradient, which also shows whether it is finite.
func (g *gradient) checkCombined(ctx context.Context, mayOverflow bool) {
	g.norm = norm(ctx, g.sum.Buffer())
	switch {
	case isFinite(g.norm):
	case mayOverflow:
		g.norm, g.overflowed = math.Inf(1), true
	case g.reduction.wire != 0:
		g.failedOp = "check " + g.name
		g.err = fmt.Errorf("the gradient is %w: under compression to %v, combining the ranks' overflowed", ErrNotFinite, g.reduction.wire)
	default:
		g.failedOp = "check " + g.name
		g.err = fmt.Errorf("the gradient is %w: combining the ranks' overflowed", ErrNotFinite)
	}
}

// pushFinish pushes an op that multiplies the sum by the judge's factor. With one pass it leaves the result in the
// Grads, or, by being skipped, the update's error.
func (u *update) pushFinish(ctx context.Context, g *gradient) {
	access := []vars.Access{vars.Read(u.outcome), vars.Overwrite(vars.Of(g.sum))}
	var copies []*tensor.Tensor
	if u.cfg.Passes == 1 && !g.inPlace() {
		copies = g.grads
	}
	for _, grad := range copies {
		access = append(access, vars.Overwrite(vars.Of(grad)))
	}
	u.session.engine.Push(ctx, ops.Op{Name: "finish " + g.name, Run: func(ctx context.Context) error {
		scales := u.factor != 1 && !u.overflowed
		if !scales && copies == nil {
			return nil
		}
		fanout.Ranges(ctx, "help finish", g.sum.Len(), func(_, from, to int) {
			sum := g.sum.Buffer().Slice(from, to)
			if scales {
				kernel.Convert(sum, sum, u.factor)
			}
			for _, grad := range copies {
				kernel.Convert(grad.Buffer().Slice(from, to), sum, 1)
			}
		})
		return nil
	}}, access...)
}
