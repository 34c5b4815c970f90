package dataparallel

import (
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
)

// changes are the new values that a graph has computed for some variables, and that those have not been given yet. A step
// keeps them aside until it is certain, so one that fails leaves nothing behind.
type changes struct {
	variables []*mlcontext.Variable
	values    []*tensors.Tensor
}

// detachChanges takes the changes of variables out of a graph that is being built, and returns them by name. GoMLX would
// otherwise make them as it runs the graph, and lose the old values even if that fails. The state of the random numbers
// is left in the graph, for drawRandom to deal with.
func detachChanges(ctx *mlcontext.Context, g *graph.Graph) (variables []*mlcontext.Variable, values []*graph.Node) {
	for v := range ctx.IterVariables() {
		if v.ChangedInGraph(g) && v.Name() != mlcontext.RNGStateVariableName {
			variables = append(variables, v)
		}
	}
	variables = byName(variables)
	for _, v := range variables {
		values = append(values, v.ValueGraph(g))
		v.SetValueGraph(g.GetParameterByName(v.ParameterName()))
	}
	return variables, values
}

// apply hands the values over to the variables.
func (c changes) apply() error {
	for i, v := range c.variables {
		if err := v.SetValue(c.values[i]); err != nil {
			return err
		}
		c.values[i] = nil // It is the variable's now, and must not be finalized with the step.
	}
	return nil
}
