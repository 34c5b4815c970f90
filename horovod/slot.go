package horovod

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// slot is one tensor of weights that an [Optimizer] steps, however many parameters name it.
type slot struct {
	name     string
	value    *tensor.Tensor
	settings stepper.KeySettings
	priority int              // of its first parameter in the order of a forward pass
	grads    []*tensor.Tensor // more than one only for tied parameters
	// sum is what is all-reduced, in place. If it can be, it is the Grad itself. Otherwise the passes are added into it.
	// It lives where the first Grad does, so that a back end that takes that device's memory needs no copy.
	sum *tensor.Tensor
	// checked orders the ops that tell an update about this gradient before the op that judges the update.
	checked *vars.Var
	// reduction is the template of the all-reduce of sum.
	reduction *request

	// The names of the slot's ops are made once, and not for each update.
	opNames struct{ accumulate, check, finish string }
}

func (s *slot) inPlace() bool { return s.sum == s.grads[0] }

// onDevice tells whether a device has a part in the slot's updates.
func (s *slot) onDevice() bool { return s.value.OnDevice() || staging.AnyOnDevice(s.grads...) }

// resultCopies returns the Grads that get a copy of the combined gradient.
func (s *slot) resultCopies(cfg *OptimizerConfig) []*tensor.Tensor {
	if cfg.Passes > 1 || s.inPlace() {
		return nil
	}
	return s.grads
}

// newSlots returns a slot for each tensor of weights that is not frozen, sorted by name.
func newSlots(local *stepper.Optimizer, params []Parameter, cfg *OptimizerConfig) ([]*slot, error) {
	groups, err := tiedGroups(params)
	if err != nil {
		return nil, err
	}
	urgency := map[string]int{}
	for i, p := range params {
		urgency[p.Name] = len(params) - i
	}

	var slots []*slot
	for _, group := range groups {
		if group = unfrozen(group); len(group) == 0 {
			continue
		}
		s, err := newSlot(local, group)
		if err != nil {
			return nil, err
		}
		for _, p := range group {
			s.priority = max(s.priority, urgency[p.Name])
		}
		slots = append(slots, s)
	}
	if err := checkOverlaps(unfrozen(params)); err != nil {
		return nil, err
	}
	if cfg.SkipUnused {
		if err := checkOwnVariables(slots); err != nil {
			return nil, err
		}
	}

	users := map[region]int{}
	for _, s := range slots {
		for _, grad := range s.grads {
			users[regionOf(grad)]++
		}
	}
	for _, s := range slots {
		s.plan(cfg, users[regionOf(s.grads[0])] > 1)
		if err := s.reduction.invalid; err != nil {
			return nil, fmt.Errorf("the all-reduce of %q: %w", s.name, err)
		}
	}
	return slots, nil
}

// newSlot takes parameters that are tied, and not frozen.
func newSlot(local *stepper.Optimizer, group []Parameter) (*slot, error) {
	first := group[0]
	if !first.Value.DType().HasArithmetic() {
		return nil, fmt.Errorf("parameter %q is %v, which has no arithmetic: give it no Grad, so that it is frozen", first.Name, first.Value)
	}
	s := &slot{name: first.Name, value: first.Value, checked: vars.New("check of " + first.Name)}
	s.opNames.accumulate, s.opNames.check, s.opNames.finish = "accumulate "+s.name, "check "+s.name, "finish "+s.name
	key, err := local.Key(s.name, s.value)
	if err != nil {
		return nil, err
	}
	s.settings = key.KeySettings
	for _, p := range group {
		if err := checkGrad(p); err != nil {
			return nil, err
		}
		settings, err := local.ForKey(p.Name)
		if err != nil {
			return nil, fmt.Errorf("parameter %q: %w", p.Name, err)
		}
		if settings != s.settings {
			return nil, fmt.Errorf("parameters %q and %q are one tensor, and ForKey gives them different settings", s.name, p.Name)
		}
		if !slices.ContainsFunc(s.grads, func(grad *tensor.Tensor) bool { return regionOf(grad) == regionOf(p.Grad) }) {
			s.grads = append(s.grads, p.Grad)
		}
	}
	return s, nil
}

// checkOwnVariables refuses Grads of which the engine could not tell which one an op has written.
func checkOwnVariables(slots []*slot) error {
	owners := map[*vars.Var]string{}
	for _, s := range slots {
		for _, grad := range s.grads {
			if other, taken := owners[vars.Of(grad)]; taken {
				return fmt.Errorf("the Grads of parameters %q and %q share a variable, so SkipUnused cannot tell which one is used", other, s.name)
			}
			owners[vars.Of(grad)] = s.name
		}
	}
	return nil
}

// plan decides where the gradient is summed, and how it travels. sharedGrad says that another slot has the same Grad.
func (s *slot) plan(cfg *OptimizerConfig, sharedGrad bool) {
	dtype := s.grads[0].DType()
	half := kernel.IsHalf(dtype)
	s.sum = s.grads[0]
	if cfg.Passes > 1 || half || len(s.grads) > 1 || sharedGrad {
		sum := staging.NewBeside(s.grads[0].Buffer(), kernel.Wide(dtype), s.value.Len())
		s.sum = tensor.On(new(vars.Var), sum).Reshape(s.value.Shape()...)
	}

	s.reduction = inPlaceAllReduce("grad "+s.name, s.sum, cfg.ReduceOp, append([]Option{Priority(s.priority)}, cfg.Options...)...)
	if half && s.reduction.wire != 0 {
		s.reduction.wire = dtype // the other half float would lose its range or its precision, and save nothing
	}
}
