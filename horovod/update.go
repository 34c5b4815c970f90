package horovod

import (
	"context"
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/replicated"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// update is one update of an [Optimizer]: one or more passes, and then these ops.
//
//	for each slot   accumulate (in each pass, unless in place) ─► all-reduce ─► check ─┐
//	                                                                                   ├─► judge ─► finish ─► step
//	once            compare the ranks' settings, and which Grads they used ────────────┘      └───► loss scale
//
// Every rank gets the same sums and the same errors from the collectives, so every rank's judge decides the same.
// No rank's context may then hold back what follows. So all these ops are pushed with a context that cannot end, and the
// ops that contribute a gradient look at the caller's context themselves.
//
// The ops before the judge do not fail. They leave their errors here, and the judge fails once, with all of them. So an
// update is one failure to the engine, however many gradients its cause has hit. The ops after the judge read the
// outcome, and are skipped if it has failed. With OptimizerConfig.Commit they wait for the commit too.
//
// A device that fails can make an op before the judge fail, and the ranks' outcomes differ:
//
//   - If it fails an accumulation, the sum holds that error, as a Grad holds that of a backward pass. Every rank hears of it
//     in the all-reduce. All device memory is taken before that, so running out of it fails the update on every rank too.
//   - A fault after a gradient has been combined is known only to its own rank, which then misses a step that the others
//     take. So that slot's step is not skipped. It runs only to fail the weights, and the next comparison tells every rank.
//
// Steps may be pushed ahead of their running, so each update gets a new struct, whose fields its ops share in that order.
type update struct {
	optimizer  *Optimizer
	passes     int
	gradients  []gradient // one for each slot
	comparison comparison

	// The judge sets these.
	overflowed bool    // under loss scaling: the update is skipped, and has not failed
	factor     float64 // undoes the loss scale, and clips
}

func newUpdate(o *Optimizer) *update {
	u := &update{optimizer: o, gradients: make([]gradient, len(o.slots))}
	for i, s := range o.slots {
		u.gradients[i] = gradient{optimizer: o, slot: s}
	}
	return u
}

// addPass takes the Grads as one backward pass has left them.
func (u *update) addPass(ctx context.Context) {
	u.passes++
	for i := range u.gradients {
		u.gradients[i].addPass(ctx)
	}
}

// push pushes all that follows the last pass.
func (u *update) push(ctx context.Context) {
	o, e := u.optimizer, u.optimizer.session.engine
	uncancellable := o.uncancellableLocked(ctx)
	judged := []vars.Access{vars.Overwrite(o.outcome), vars.Read(o.scale)}
	if len(o.slots) > 0 {
		compared := u.comparison.push(uncancellable, o, u.gradients)
		judged = append(judged, vars.Read(compared))
	}
	for i, s := range o.slots {
		u.gradients[i].pushReduction(ctx)
		judged = append(judged, vars.Read(s.checked))
	}
	e.Push(uncancellable, ops.Op{Name: "update", Always: true, Run: u.judge}, judged...)

	if o.cfg.Commit == nil {
		u.pushChanges(uncancellable, e)
		return
	}
	committed := o.cfg.Commit(uncancellable, func(p ops.Pusher) {
		if checker, ok := p.(replicated.Checker); ok {
			u.requireState(checker)
		}
		// The commit waits for this function, so no push here may wait for room.
		ctx := o.applyContexts.Derive(uncancellable, ctxkey.OverLimit)
		// If the commit fails, this op is skipped, and leaves that error in the outcome.
		p.Push(ctx, ops.Op{Name: "accept update", Run: func(context.Context) error {
			o.outcome.applied = !u.overflowed
			return nil
		}}, vars.Overwrite(o.outcome))
		u.pushChanges(ctx, p)
	}, o.outcome)
	o.committed.Store(vars.Of(committed))
}

// requireState names all that an update changes and that bears on later ones, so not the count of steps of a plain SGD.
func (u *update) requireState(checker replicated.Checker) {
	o := u.optimizer
	for i, s := range o.slots {
		checker.Require(s.value, s.name)
		if key := u.comparison.keys[i]; key != nil && o.local.Remembers(key) {
			for _, t := range key.Tensors {
				checker.Require(t, s.name)
			}
		}
	}
	if o.scale.dynamic() {
		checker.Require(o.scale, o.name())
	}
}

// pushChanges pushes the ops that follow the judge. Only those that change state need p, since all of them read the outcome.
func (u *update) pushChanges(ctx context.Context, p ops.Pusher) {
	o := u.optimizer
	if o.scale.dynamic() {
		p.Push(ctx, ops.Op{Name: "loss scale", Run: func(context.Context) error {
			o.scale.adjust(u.overflowed)
			return nil
		}}, vars.Read(o.outcome), vars.Update(o.scale))
	}
	// Finishing a gradient writes it, and a step reads it. If the two alternated, the steps of Grads that share a bucket
	// would run one at a time.
	for i := range u.gradients {
		u.gradients[i].pushFinish(ctx, &u.factor)
	}
	for i, s := range o.slots {
		o.local.Step(ctx, gate{p, u, i}, s.name, s.value, s.sum)
	}
}

// judge decides whether the update is applied, and by what its gradients are multiplied.
func (u *update) judge(ctx context.Context) error {
	o := u.optimizer
	o.countUpdate()
	gradNorm := tensor.Data[float64](o.gradNorm)
	if err := u.failure(ops.InputErr(ctx)); err != nil {
		o.outcome.applied = false
		gradNorm[0] = math.NaN()
		return err
	}
	norms := make([]float64, len(u.gradients))
	for i := range u.gradients {
		norms[i] = u.gradients[i].norm
		u.overflowed = u.overflowed || u.gradients[i].overflowed
	}
	gradNorm[0] = euclidean(norms) / o.scale.Value()
	o.outcome.applied = !u.overflowed && o.cfg.Commit == nil

	u.factor = 1 / o.scale.Value()
	if limit := o.cfg.ClipNorm; limit > 0 && gradNorm[0] > limit && !u.overflowed {
		u.factor *= limit / gradNorm[0]
	}
	return nil
}

// failure gathers the errors that the update's ops have left. input is the judge's own failed input, if any.
func (u *update) failure(input error) error {
	failure := newUpdateError(len(u.gradients))
	if err := u.comparison.verdict(u.optimizer); err != nil {
		failure.add("", err)
	}
	for i := range u.gradients {
		if g := &u.gradients[i]; g.err != nil {
			failure.add(g.failedOp, g.err)
		}
	}
	if len(failure.causes) == 0 {
		return input
	}
	return failure
}

// gate is a Pusher that makes the step of one slot depend on the judge.
type gate struct {
	pusher ops.Pusher
	update *update
	slot   int
}

func (g gate) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	u, step := g.update, op.Run
	own := &u.gradients[g.slot]
	op.Always = own.slot.onDevice()
	op.Run = func(ctx context.Context) error {
		if own.missed != nil && !u.overflowed {
			return fmt.Errorf("this rank has missed a step that the others may have taken: %w", own.missed)
		}
		if ops.InputErr(ctx) != nil || u.overflowed || !u.comparison.usedByAnyRank(g.slot) {
			return nil
		}
		// A step that has changed nothing must fail the weights too, since they are now behind those of the others.
		return stepper.WithoutRefusal(step(ctx))
	}
	g.pusher.Push(ctx, op, append(access, vars.Read(u.optimizer.outcome))...)
}
