package dataparallel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"

	"github.com/varflow/varflow/collective"
)

// shareVariables gives rank 0's values to those of the variables that have not had them yet.
func (t *Trainer) shareVariables(ctx context.Context, variables variableSet) error {
	fresh := map[string]*mlcontext.Variable{}
	for v := range variables {
		if !t.shared[v] {
			fresh[fmt.Sprintf("%q %v", v.ScopeAndName(), v.Shape())] = v // The ranks must agree in both.
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	values, err := broadcast(ctx, t.ranks, 0, func() (map[string][]byte, error) { return valuesOf(fresh) })
	if err != nil {
		return err
	}
	if names := slices.Sorted(maps.Keys(values)); !slices.Equal(names, slices.Sorted(maps.Keys(fresh))) {
		return fmt.Errorf("%w: the model differs from that of rank 0, whose variables are %s", collective.ErrMismatch, strings.Join(names, ", "))
	}
	for name, v := range fresh {
		if err := setBytes(v, values[name]); err != nil {
			return err
		}
		t.shared[v] = true
	}
	return nil
}

func valuesOf(variables map[string]*mlcontext.Variable) (map[string][]byte, error) {
	values := map[string][]byte{}
	for name, v := range variables {
		value, err := v.Value()
		if err != nil {
			return nil, err
		}
		if values[name], err = bytesOf(value); err != nil {
			return nil, err
		}
	}
	return values, nil
}
