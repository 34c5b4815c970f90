package horovod

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/vars"
)

// This file has what a session and an optimizer do for an engine with DetectAnomalies.

// checksResult tells whether the engine may fail the call's op for a result that is not finite. It may only if every rank's
// would fail too. Otherwise this rank would skip a step that the others take, with no error that they hear of. An unchecked
// result fails the next op that computes with it, after that has run as on the other ranks.
func (c *call) checksResult() bool {
	if c.report != nil {
		return false // An optimizer judges its own results.
	}
	switch c.kind {
	case kindAllReduce, kindBroadcast, kindAllGather, kindAllGatherInto:
		return c.session.negotiator.AllDetectAnomalies()
	default:
		return false // The ranks get different results.
	}
}

// withoutChecks changes accesses so that the engine looks at none of their data.
func withoutChecks(access []vars.Access) {
	for i, a := range access {
		access[i] = vars.Access(dep.Access(a).Plain())
	}
}

// CheckFinite is that of the result's tensor, and makes an Output a [vars.FiniteChecker].
func (o *Output) CheckFinite(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Output.CheckFinite"); err != nil {
		return err
	}
	if o.tensor == nil {
		return nil
	}
	return o.tensor.CheckFinite(ctx)
}

func anomalyStateOf(r vars.Ref) *anomaly.State { return (*dep.Var)(vars.Of(r)).Anomaly() }

// prepareForAnomalies tells the engine where overflows are expected, and what to call the parameters' variables.
func (o *Optimizer) prepareForAnomalies() {
	var scale *anomaly.LossScale
	if o.scale.dynamic() {
		scale = anomaly.NewLossScale(o.scale.canShrink, o.scale.cfg.Initial > leastLossScale)
		anomalyStateOf(o.scale).Scale.Store(scale)
	}
	named := map[*anomaly.State]bool{}
	name := func(r vars.Ref, role, ifShared string) {
		state := anomalyStateOf(r)
		if named[state] {
			role = ifShared
		}
		named[state] = true
		state.Role.Store(&role)
	}
	for _, s := range o.slots {
		name(s.value, fmt.Sprintf("parameter %q", s.name), "a bucket of parameters")
		if !s.inPlace() {
			name(s.sum, fmt.Sprintf("the summed gradient of %q", s.name), "")
		}
		for _, grad := range s.grads {
			name(grad, fmt.Sprintf("the gradient of %q", s.name), "a bucket of gradients")
			anomalyStateOf(grad).ScaledGradient.Store(scale)
		}
	}
}

// notFiniteError is the error of a gradient that this rank has computed and that is not finite.
func (o *Optimizer) notFiniteError() error {
	if anomaly.DetectedBy(o.session.engine) {
		return fmt.Errorf("the gradient is %w, and no op that DetectAnomalies checks has made it so", ErrNotFinite)
	}
	return fmt.Errorf("the gradient is %w; set DetectAnomalies in engine.Config to find the op where that began", ErrNotFinite)
}
