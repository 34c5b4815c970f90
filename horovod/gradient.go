package horovod

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// gradient is one slot's part in one [update].
type gradient struct {
	optimizer *Optimizer
	slot      *slot
	// used says that some pass has given the slot's sum a value on this rank. The pushes set it.
	used bool

	// The ops set these.
	cancelled  error   // the cause of a pass's context, if that had ended by the pass's turn
	err        error   // why the gradient fails the update
	failedOp   string  // the op that found err
	overflowed bool    // under loss scaling: the combined gradient is not finite
	norm       float64 // of the combined gradient
	// missed is a device's fault that keeps this rank from a step that the others may take. See [update].
	missed error
}

// push pushes an op that runs even if ctx has ended.
func (g *gradient) push(ctx context.Context, name string, run func(ctx context.Context) error, access ...vars.Access) {
	g.optimizer.session.engine.Push(g.optimizer.uncancellableLocked(ctx), ops.Op{Name: name, Run: run}, access...)
}

// addPass takes what one backward pass has left in the slot's Grads.
func (g *gradient) addPass(ctx context.Context) {
	for _, grad := range g.slot.grads {
		if g.optimizer.cfg.SkipUnused && !g.optimizer.tracker.written(grad) {
			continue
		}
		if !g.slot.inPlace() {
			g.pushAddition(ctx, grad)
		}
		g.used = true
	}
}

// pushAddition pushes an op that adds grad to the sum, or begins the sum with it.
func (g *gradient) pushAddition(ctx context.Context, grad *tensor.Tensor) {
	first := !g.used
	write := vars.Write
	if first {
		write = vars.Overwrite
	}
	g.push(ctx, g.slot.opNames.accumulate, func(opCtx context.Context) error {
		g.cancelled = cmp.Or(g.cancelled, context.Cause(ctx))
		return accumulate(opCtx, g.slot.sum.Buffer(), grad.Buffer(), first)
	}, vars.Read(grad), write(g.slot.sum))
}

// pushReduction pushes the all-reduce of the sum, and the check of its result. If ctx has ended by the all-reduce's turn,
// this rank contributes its cause.
func (g *gradient) pushReduction(ctx context.Context) {
	s, scale := g.slot, g.optimizer.scale
	if !g.used {
		g.push(ctx, "zero "+s.name, func(ctx context.Context) error {
			return staging.Clear(ctx, s.sum.Buffer())
		}, vars.Overwrite(vars.Of(s.sum)))
	}

	r := g.optimizer.session.beginCopy(s.reduction)
	r.extraAccess = []vars.Access{vars.Overwrite(s.checked), vars.Read(scale)}
	r.atTurn = func(opCtx context.Context) error {
		if err := cmp.Or(g.cancelled, context.Cause(ctx)); err != nil {
			return err
		}
		// The result goes to these only after the ranks have decided, which is too late to find that they have no room.
		if err := staging.PrepareTensors(s.resultCopies(&g.optimizer.cfg)...); err != nil {
			return err
		}
		if scale.canShrink() {
			return nil // an overflow is no fault, and every rank will find it in the result
		}
		return g.checkOwn(opCtx)
	}
	r.report = func(err error) {
		if err != nil {
			g.err, g.failedOp = err, "allreduce "+s.reduction.name
		}
	}
	r.push(g.optimizer.uncancellableLocked(ctx))
	g.push(ctx, s.opNames.check, func(ctx context.Context) error {
		g.checkCombined(ctx)
		return nil
	}, vars.Read(s.sum), vars.Read(scale), vars.Write(s.checked))
}

// checkOwn finds what would spoil the combined gradient while it is still known to be this rank's doing.
func (g *gradient) checkOwn(ctx context.Context) error {
	top, err := largestOf(ctx, g.slot.sum.Buffer())
	if err != nil {
		return err
	}
	if !isFinite(top) {
		return g.optimizer.notFiniteError()
	}
	r, dtype := g.slot.reduction, g.slot.sum.DType()
	if r.prescale != 1 && !staysFinite(top, dtype, r.prescale, dtype) {
		return fmt.Errorf("Prescale overflowed: the gradient reaches %v, which times %v is %w", top, r.prescale, ErrNotFinite)
	}
	if r.wire != 0 && !staysFinite(top, dtype, r.prescale, r.wire) {
		return fmt.Errorf("compression overflowed: the gradient reaches %v, which is %w as %v", top*math.Abs(r.prescale), ErrNotFinite, r.wire)
	}
	return nil
}

// checkCombined takes the norm of the combined gradient, which also shows whether it is finite.
func (g *gradient) checkCombined(ctx context.Context) {
	if g.err != nil {
		return
	}
	if g.norm, g.err = normOf(ctx, g.slot.sum.Buffer()); g.err != nil {
		g.failedOp = g.slot.opNames.check
		g.noteOwnFault(g.err)
		return
	}
	if isFinite(g.norm) {
		return
	}
	if g.optimizer.scale.canShrink() {
		g.norm, g.overflowed = math.Inf(1), true
		return
	}
	g.failedOp = g.slot.opNames.check
	g.err = fmt.Errorf("the gradient is %w: it overflowed when the ranks' gradients were combined", ErrNotFinite)
	if wire := g.slot.reduction.wire; wire != 0 {
		g.err = fmt.Errorf("%w under compression to %v", g.err, wire)
	}
}

// noteOwnFault takes a fault that fails the update on this rank, and that came too late for the others to hear of it.
func (g *gradient) noteOwnFault(err error) {
	// A commit tells the others, who then do not step either.
	if o := g.optimizer; o.cfg.Commit == nil && o.session.Size() > 1 {
		g.missed = err
	}
}

// pushFinish pushes an op that multiplies the sum by the factor that the judge will have set. With one pass it leaves the
// result in the Grads, or, by being skipped, the update's error. ctx cannot end.
func (g *gradient) pushFinish(ctx context.Context, factor *float64) {
	s := g.slot
	access := append(make([]vars.Access, 0, 4), vars.Read(g.optimizer.outcome), vars.Overwrite(vars.Of(s.sum)))
	copies := s.resultCopies(&g.optimizer.cfg)
	for _, grad := range copies {
		access = append(access, vars.Overwrite(vars.Of(grad)))
	}
	g.optimizer.session.engine.Push(ctx, ops.Op{Name: s.opNames.finish, Run: func(ctx context.Context) error {
		if *factor == 1 && copies == nil {
			return nil
		}
		g.missed = scaleAndCopy(ctx, s.sum, *factor, copies)
		return g.missed
	}}, access...)
}
