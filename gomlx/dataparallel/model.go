package dataparallel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/sourcegraph/conc/panics"
)

// model is one rank's variables and compiled graphs. It knows no session, so it outlasts the views of an elastic job.
type model struct {
	Config
	optimizer train.OptimizeWithGradients
	programs  map[programKey]*program

	// inState has the variables of a replica's state, which cannot grow. It is nil if there is no replica.
	inState variableSet
}

type variableSet map[*mlcontext.Variable]bool

func newModel(cfg Config) (*model, error) {
	optimizer, ok := cfg.Optimizer.(train.OptimizeWithGradients)
	switch {
	case cfg.Backend == nil || cfg.Context == nil || cfg.Model == nil:
		return nil, errors.New("dataparallel: the Config needs a back end, a context and a model")
	case !ok:
		return nil, fmt.Errorf("dataparallel: the optimizer %T has no UpdateGraphWithGradients", cfg.Optimizer)
	case slices.Contains(cfg.TrainMetrics, nil) || slices.Contains(cfg.EvalMetrics, nil):
		return nil, errors.New("dataparallel: a metric is nil")
	}
	cfg.Name = cmp.Or(cfg.Name, "gomlx")
	return &model{Config: cfg, optimizer: optimizer, programs: map[programKey]*program{}}, nil
}

// tryBuilding is try for a function that may build graphs. If that fails in a replica, the variables that it has created
// are deleted, since they would fail every later graph too.
func (m *model) tryBuilding(fn func() error) error {
	before := m.Context.NumVariables()
	err := try(fn)
	if err != nil && m.inState != nil && m.Context.NumVariables() > before {
		for _, v := range slices.Collect(m.Context.IterVariables())[before:] {
			err = errors.Join(err, m.Context.DeleteVariable(v.Scope(), v.Name()))
		}
	}
	return err
}

// try returns a panic as an error, since that is how GoMLX reports some.
func try(fn func() error) (err error) {
	if crash := panics.Try(func() { err = fn() }); crash != nil {
		return crash.AsError()
	}
	return err
}

// byName is the order in which variables travel, since ranks may create them in different orders.
func byName(variables []*mlcontext.Variable) []*mlcontext.Variable {
	return slices.SortedFunc(slices.Values(variables), func(a, b *mlcontext.Variable) int {
		return cmp.Compare(a.ScopeAndName(), b.ScopeAndName())
	})
}
