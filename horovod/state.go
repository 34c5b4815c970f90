package horovod

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// State names the live tensors that a run resumes from, the weights among them. It needs no session. Ops may read the
// tensors to save a run, and overwrite them to restore it. Passes that wait for their update are not state: Flush before
// either.
//
// Each Value is under its parameter's name. The other names are those of a kvstore's snapshot:
//
//	__kvstore__/state<i>/NAME          the i-th tensor of o.State, for each parameter that is stepped
//	__kvstore__/master_remainder/NAME  the last of them instead, if MasterWeights keeps it
//	__kvstore__/rate                   the rate that was last set, or 0
//	__kvstore__/loss_scale             the loss scale and the steps since it changed, or zeros
//
// Zeros are right for the last three if a checkpoint lacks them, and that is what package modelstore's load ops give.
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
		key, err := local.Key(stepped[0].Name, stepped[0].Value)
		if err != nil {
			return nil, err
		}
		maps.Copy(state, key.Named())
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
// the loss scale, under names that start with "state".
//
// It makes the state that o lacks, except for the parameters that [NewOptimizer] has found to be frozen or tied to
// another, and that still are. So with those, all ranks call it after NewOptimizer, or all before.
//
// When it is recorded, it returns what is wrong with its arguments then. An error that only a replay finds goes to the
// engine's WaitAll.
func (s *Session) BroadcastState(ctx context.Context, o *optim.Optimizer, params []Parameter, root int) error {
	if o == nil {
		return fmt.Errorf("horovod: BroadcastState: %w", errNoOptimizer)
	}
	if recording.Of(ctx) != nil {
		if err := checkState(stepper.Of(o), params); err != nil {
			return err
		}
		if s.broadcastStateAtReplay(ctx, o, params, root) {
			return nil
		}
	}
	params = withState(stepper.Of(o), params)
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
	if len(params) > 0 {
		s.broadcastShared(ctx, stepper.Of(o), params, root)
	}
	return nil
}

// checkState returns the error of BroadcastState, and makes no state.
func checkState(local *stepper.Optimizer, params []Parameter) error {
	for _, p := range withState(local, params) {
		if err := local.CheckKey(p.Name, p.Value); err != nil {
			return err
		}
	}
	return nil
}

// broadcastStateAtReplay has each replay look the state up again, since a Reset gives a parameter new tensors.
func (s *Session) broadcastStateAtReplay(ctx context.Context, o *optim.Optimizer, params []Parameter, root int) bool {
	kept := slices.Clone(params)
	return ops.AtReplay(ctx, func(ctx context.Context) {
		if err := s.BroadcastState(ctx, o, kept, root); err != nil {
			s.engine.Push(ctx, ops.Op{Name: "broadcast state", Invalid: err})
		}
	})
}

// withState returns the parameters whose state is broadcast, sorted by name. Having no Grad is not enough to be left out,
// since a program that calls optim's Step itself need give none.
func withState(local *stepper.Optimizer, params []Parameter) (kept []Parameter) {
	stepped := map[region]bool{}
	for _, p := range byName(params) {
		unstepped := isFrozen(p)
		if !unstepped && p.Value != nil {
			unstepped = stepped[regionOf(p.Value)]
			stepped[regionOf(p.Value)] = true
		}
		if !holdsNoWeights(p) && (!unstepped || !local.NeedsNoState(p.Name)) {
			kept = append(kept, p)
		}
	}
	return kept
}

// broadcastShared broadcasts the state that belongs to no parameter. A copy of it goes under the name of each one, so that
// ranks may divide their parameters over calls of BroadcastState as they like, and make those in any order.
func (s *Session) broadcastShared(ctx context.Context, local *stepper.Optimizer, params []Parameter, root int) {
	shared := []*tensor.Tensor{local.Rate.Tensor, local.LossScale}
	copies := make([]*tensor.Tensor, len(shared))
	for i, t := range shared {
		for _, p := range params {
			copies[i] = tensor.Zeros(t.DType(), t.Shape()...)
			s.Broadcast(ctx, fmt.Sprintf("state shared %d %s", i, p.Name), copies[i], t, root)
		}
	}
	if s.Rank() == root {
		return
	}
	// A failed broadcast must leave no error in these tensors. A program that heals only optim's State would never find it.
	ctx = ctxkey.Uncancellable(ctx)
	for i, t := range shared {
		s.engine.Clear(ctx, t)
		s.engine.Push(ctx, ops.Op{Name: "take shared state", Run: func(context.Context) error {
			copy(t.Buffer().Bytes(), copies[i].Buffer().Bytes())
			return nil
		}}, vars.Read(copies[i]), vars.Update(t))
	}
}
