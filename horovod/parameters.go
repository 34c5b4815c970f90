package horovod

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Parameter is a tensor of weights, and the tensor into which a backward pass writes its gradient.
//
// Grad has the shape of Value. Both are float64, or each is float32 or a half float. A parameter with no Grad is frozen:
// it may have any dtype, and is broadcast and saved, and never stepped. Parameters with the same Value are tied: they take
// one step, on the sum of their different Grads, under the name that sorts first.
//
// Value and Grad may each be on the host or on any device, and ranks may differ in that.
type Parameter struct {
	Name        string
	Value, Grad *tensor.Tensor
}

// byName returns params in an order that does not depend on how this rank listed them. Ops that share a variable run
// in push order, so ranks that pushed collectives on one bucket in different orders would wait for each other for ever.
func byName(params []Parameter) []Parameter {
	return slices.SortedStableFunc(slices.Values(params), func(a, b Parameter) int { return cmp.Compare(a.Name, b.Name) })
}

// region is a tensor's memory and variable. Two tensors with the same region are one, whatever their shapes.
type region struct {
	space      staging.Space
	start, end uintptr
	dtype      tensor.DType
	variable   *vars.Var
	// empty tells apart the tensors that have no memory to be known by.
	empty *tensor.Tensor
}

func regionOf(t *tensor.Tensor) region {
	if t.Len() == 0 {
		return region{empty: t}
	}
	space, start := staging.FixedPosition(t.Buffer())
	return region{space: space, start: start, end: start + uintptr(staging.Size(t.Buffer())), dtype: t.DType(), variable: vars.Of(t)}
}

// tiedGroups gathers the parameters that have one Value. The groups, and the parameters in each, are sorted by name.
func tiedGroups(params []Parameter) ([][]Parameter, error) {
	var groups [][]Parameter
	groupOf, names := map[region]int{}, map[string]bool{}
	for _, p := range byName(params) {
		switch {
		case names[p.Name]:
			return nil, fmt.Errorf("parameter %q needs a name of its own", p.Name)
		case p.Value == nil:
			return nil, fmt.Errorf("parameter %q has no Value", p.Name)
		}
		names[p.Name] = true
		i, known := groupOf[regionOf(p.Value)]
		if !known {
			i = len(groups)
			groups = append(groups, nil)
			groupOf[regionOf(p.Value)] = i
		}
		groups[i] = append(groups[i], p)
	}
	return groups, nil
}

func isFrozen(p Parameter) bool { return p.Grad == nil }

// unfrozen returns the parameters that have a Grad.
func unfrozen(params []Parameter) []Parameter {
	return slices.DeleteFunc(slices.Clone(params), isFrozen)
}

func checkGrad(p Parameter) error {
	switch {
	case !stepper.GradFits(p.Value, p.Grad):
		return fmt.Errorf("parameter %q is %v, and needs a gradient that fits it, not %v", p.Name, p.Value, p.Grad)
	case vars.Of(p.Grad) == vars.Of(p.Value):
		return fmt.Errorf("parameter %q needs a separate gradient: its Value and Grad share a variable", p.Name)
	}
	return nil
}

// checkOverlaps refuses parameters that share memory in a way that no step could get right.
func checkOverlaps(params []Parameter) error {
	type use struct {
		region
		name   string
		isGrad bool
	}
	var uses []use
	for _, p := range params {
		uses = append(uses, use{regionOf(p.Value), p.Name, false}, use{regionOf(p.Grad), p.Name, true})
	}
	slices.SortStableFunc(uses, func(a, b use) int { return cmp.Compare(a.start, b.start) })

	endingLast := map[staging.Space]use{} // of the uses so far
	for _, u := range uses {
		furthest, problem := endingLast[u.space], ""
		switch {
		case u.start >= furthest.end:
		case u.isGrad != furthest.isGrad:
			problem = "a Grad overlaps a Value"
		case u.variable != furthest.variable:
			problem = "they share memory and not a variable: use one tensor, or views of it"
		case u.isGrad && u.region != furthest.region:
			problem = "their Grads overlap, and are not the same"
		}
		if problem != "" {
			return fmt.Errorf("parameters %q and %q: %s", furthest.name, u.name, problem)
		}
		if u.end > furthest.end {
			endingLast[u.space] = u
		}
	}
	return nil
}
