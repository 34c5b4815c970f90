package horovod

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// State names the live tensors that a run resumes from, the weights among them. It needs no session. Ops may read the
// tensors to save a run, and overwrite them to restore it. Passes that wait for their update are not state: Flush first.
//
// Each Value is under its parameter's name. The other names are those of a kvstore's snapshot:
//
//	__kvstore__/state<i>/NAME   the i-th tensor of o.State, for each parameter that is stepped
//	__kvstore__/rate            the rate that was last set, or 0
//	__kvstore__/loss_scale      the loss scale and the steps since it changed, or zeros
//
// Zeros are right for the last two, and for what MasterWeights adds, if a checkpoint lacks them.
//
// A frozen parameter has no state. If no parameter has a Grad, none is taken to be frozen.
func State(o *optim.Optimizer, params []Parameter) (map[string]*tensor.Tensor, error) {
	state, err := namedState(o, params)
	if err != nil {
		return nil, fmt.Errorf("horovod: State: %w", err)
	}
	return state, nil
}

var errNoOptimizer = errors.New("the optimizer is nil")

func namedState(o *optim.Optimizer, params []Parameter) (map[string]*tensor.Tensor, error) {
	if o == nil {
		return nil, errNoOptimizer
	}
	groups, err := tiedGroups(params)
	if err != nil {
		return nil, err
	}
	local, hasGrads := stepper.Of(o), len(unfrozen(params)) > 0
	state := map[string]*tensor.Tensor{stepper.RateName: local.Rate.Tensor, stepper.LossScaleName: local.LossScale}
	for _, stepped := range groups {
		if hasGrads {
			stepped = unfrozen(stepped)
		}
		if len(stepped) == 0 || holdsNoWeights(stepped[0]) {
			continue
		}
		tensors, err := o.State(stepped[0].Name, stepped[0].Value)
		if err != nil {
			return nil, err
		}
		for i, t := range tensors {
			state[stepper.StateName(stepped[0].Name, i)] = t
		}
	}
	for _, p := range params {
		if state[p.Name] != nil {
			return nil, fmt.Errorf("the name of parameter %q is taken by the optimizer's state", p.Name)
		}
		state[p.Name] = p.Value
	}
	return state, nil
}

// holdsNoWeights tells a parameter that cannot be stepped and is not meant to be, such as a table of integers.
func holdsNoWeights(p Parameter) bool {
	return isFrozen(p) && p.Value != nil && !p.Value.DType().IsFloat()
}

// BroadcastParameters pushes a Broadcast in place of each parameter's value, under the name "value NAME".
func (s *Session) BroadcastParameters(ctx context.Context, params []Parameter, root int) {
	for _, p := range byName(params) {
		s.Broadcast(ctx, "value "+p.Name, p.Value, p.Value, root)
	}
}

// BroadcastState pushes broadcasts of the state that o keeps for each parameter, of a learning rate that was set and of
// the loss scale, under names that start with "state". It leaves out the parameters that [NewOptimizer] has found to
// be frozen, or tied to another, unless o has state for them.
func (s *Session) BroadcastState(ctx context.Context, o *optim.Optimizer, params []Parameter, root int) error {
	if o == nil {
		return fmt.Errorf("horovod: BroadcastState: %w", errNoOptimizer)
	}
	local := stepper.Of(o)
	params = slices.DeleteFunc(byName(params), func(p Parameter) bool { return holdsNoWeights(p) || local.NeedsNoState(p.Name) })
	states := make([][]*tensor.Tensor, len(params))
	for i, p := range params {
		var err error
		if states[i], err = o.State(p.Name, p.Value); err != nil {
			return err
		}
	}
	for i, state := range states {
		for j, t := range state {
			s.Broadcast(ctx, fmt.Sprintf("state %d %s", j, params[i].Name), t, t, root)
		}
	}

	// A parameter's name tells this call from those for other optimizers, which ranks may make in any order.
	suffix := ""
	if len(params) > 0 {
		suffix = " " + params[0].Name
	}
	s.broadcastShared(ctx, "state rate"+suffix, local.Rate.Tensor, root)
	s.broadcastShared(ctx, "state scale"+suffix, local.LossScale, root)
	return nil
}

// broadcastShared broadcasts a tensor that every call of BroadcastState for one optimizer sends. It goes through a copy,
// so that those calls do not wait for each other, and ranks may make them in any order too.
func (s *Session) broadcastShared(ctx context.Context, name string, t *tensor.Tensor, root int) {
	received := tensor.Zeros(t.DType(), t.Shape()...)
	s.Broadcast(ctx, name, received, t, root)
	if s.Rank() == root {
		return
	}
	s.engine.Push(context.WithoutCancel(ctx), ops.Op{Name: "take " + name, Run: func(context.Context) error {
		copy(t.Buffer().Bytes(), received.Buffer().Bytes())
		return nil
	}}, vars.Read(received), vars.Overwrite(t))
}
