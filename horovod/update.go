package horovod

import (
	"context"
	"math"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// update is one update of an [Optimizer]: one or more passes, and then these ops.
//
//	for each slot   add (in each pass, unless in place) ─► all-reduce ─► check ─┐
//	                                                                            ├─► judge ─► finish ─► step
//	once            compare the ranks' settings, and which Grads they used ─────┘      └───► loss scale
//
// Every rank gets the same sums and the same errors from the collectives, so every rank's judge decides the same, and
// no rank's context may hold back what follows.
//
// The ops before the judge do not fail. They leave their errors here, and the judge fails once, with all of them. So an
// update is one failure to the engine, however many gradients its cause has hit. The ops after the judge read the
// outcome, and are skipped if it has failed.
//
// Each update has a value of its own, so that steps can be pushed ahead. After the pushes, its fields belong to its ops.
type update struct {
	*Optimizer
	passes     int
	gradients  []gradient // one for each slot
	comparison comparison

	// The judge sets these.
	overflowed bool    // under loss scaling: the update is skipped, and has not failed
	factor     float64 // undoes the loss scale, and clips
}

func newUpdate(o *Optimizer) *update {
	u := &update{Optimizer: o, gradients: make([]gradient, len(o.slots))}
	for i, s := range o.slots {
		u.gradients[i].slot = s
	}
	return u
}

// push pushes all that follows the last pass.
func (u *update) push(ctx context.Context) {
	e, committed := u.session.engine, context.WithoutCancel(ctx)
	judged := []vars.Access{vars.Overwrite(u.outcome), vars.Read(u.scale)}
	if len(u.slots) > 0 {
		judged = append(judged, vars.Read(u.pushComparison(committed)))
	}
	for i := range u.gradients {
		u.pushReduction(ctx, committed, &u.gradients[i])
		judged = append(judged, vars.Read(u.slots[i].checked))
	}
	e.Push(committed, ops.Op{Name: "step", Always: true, Run: u.judge}, judged...)

	if u.scale.dynamic() {
		e.Push(committed, ops.Op{Name: "loss scale", Run: func(context.Context) error {
			u.scale.adjust(u.overflowed)
			return nil
		}}, vars.Read(u.outcome), vars.Update(u.scale))
	}
	// Slices of one bucket are finished one at a time. With those ops out of the way, the steps can run together.
	for i := range u.gradients {
		u.pushFinish(committed, &u.gradients[i])
	}
	for i, s := range u.slots {
		u.local.Step(committed, gate{u, i}, s.name, s.value, s.sum)
	}
}

// judge decides whether the update is applied, and by what its gradients are multiplied.
func (u *update) judge(ctx context.Context) error {
	result := tensor.Data[float64](u.norm)
	u.outcome.applied, result[0] = false, math.NaN()
	if err := u.failure(ops.InputErr(ctx)); err != nil {
		return err
	}
	norms := make([]float64, len(u.gradients))
	for i := range u.gradients {
		norms[i] = u.gradients[i].norm
		u.overflowed = u.overflowed || u.gradients[i].overflowed
	}
	norm := euclidean(norms) / u.scale.Value()
	u.outcome.applied, result[0] = !u.overflowed, norm
	u.factor = 1 / u.scale.Value()
	if limit := u.cfg.ClipNorm; limit > 0 && norm > limit {
		u.factor *= limit / norm
	}
	return nil
}

// failure gathers the errors that the update's ops have left. input is the judge's own failed input, if any.
func (u *update) failure(input error) error {
	f := &stepError{gradients: len(u.gradients)}
	if err := u.checkComparison(); err != nil {
		f.add("", err)
	}
	for i := range u.gradients {
		if g := &u.gradients[i]; g.err != nil {
			f.add(g.failedOp, g.err)
		}
	}
	if len(f.causes) == 0 {
		return input
	}
	return f
}

// gate is a Pusher that makes the step of one slot depend on the judge.
type gate struct {
	update *update
	slot   int
}

func (g gate) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	u, step := g.update, op.Run
	op.Run = func(ctx context.Context) error {
		if u.overflowed || !u.comparison.usedByAnyRank(g.slot) {
			return nil
		}
		return step(ctx)
	}
	u.session.engine.Push(ctx, op, append(access, vars.Read(u.outcome))...)
}
