package dataparallel

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// program is a training step as two graphs.
type program struct {
	gradients *mlcontext.Exec // from the inputs and labels to the loss, as a float64, and the gradients
	update    *mlcontext.Exec // from the gradients

	// What the first graph has found out for the second.
	trainable []*mlcontext.Variable // in the context's order, which is the optimizers'
	lossDType dtypes.DType
	hooks     map[string]train.ContextGraphFn // by scope: what follows an update, such as a constraint
}

// program returns that of a spec, with all its variables initialized.
func (t *Trainer) program(spec any, inputs int, arguments []*tensors.Tensor) (*program, error) {
	if inputs == 0 {
		return nil, errors.New("the dataset has yielded no inputs")
	}
	if p := t.programs[spec]; p != nil {
		return p, nil
	}
	p := &program{hooks: map[string]train.ContextGraphFn{}}
	gradients := func(ctx *mlcontext.Context, nodes []*graph.Node) []*graph.Node {
		return t.buildGradients(ctx, p, spec, nodes[:inputs], nodes[inputs:])
	}
	update := func(ctx *mlcontext.Context, nodes []*graph.Node) { t.buildUpdate(ctx, p, nodes) }

	// Variables come into being when a graph is built, and the broadcast needs them before one runs. So each graph is built
	// once more than it is compiled. Exec.PreCompile will not do: it takes the values of the variables that a graph changes.
	ctx := t.cfg.Context.Checked(false)
	first, second := graph.NewGraph(t.cfg.Backend, "gradients"), graph.NewGraph(t.cfg.Backend, "update")
	defer first.Finalize()
	defer second.Finalize()
	update(ctx, parametersLike(second, gradients(ctx, parametersLike(first, arguments))[1:]))
	if err := ctx.InitializeVariables(t.cfg.Backend, nil); err != nil {
		return nil, err
	}
	p.gradients, p.update = mlcontext.MustNewExec(t.cfg.Backend, ctx, gradients), mlcontext.MustNewExec(t.cfg.Backend, ctx, update)
	t.programs[spec] = p
	return p, nil
}

func parametersLike[T shapes.HasShape](g *graph.Graph, values []T) (nodes []*graph.Node) {
	for i, v := range values {
		nodes = append(nodes, graph.Parameter(g, fmt.Sprint("argument", i), v.Shape()))
	}
	return nodes
}

// byName is the order in which gradients travel, since ranks may create their variables in different orders.
func byName(variables []*mlcontext.Variable) []*mlcontext.Variable {
	return slices.SortedFunc(slices.Values(variables), func(a, b *mlcontext.Variable) int {
		return cmp.Compare(a.ScopeAndName(), b.ScopeAndName())
	})
}

func (t *Trainer) buildGradients(ctx *mlcontext.Context, p *program, spec any, inputs, labels []*graph.Node) []*graph.Node {
	g := inputs[0].Graph()
	ctx.SetTraining(g, true)
	if predictions := t.cfg.Model(ctx, spec, inputs); t.cfg.Loss != nil {
		train.AddLoss(ctx, t.cfg.Loss(labels, predictions))
	}
	loss := train.GetLosses(ctx, g)
	gradients := ctx.BuildTrainableVariablesGradientsGraph(loss)

	trainable := slices.DeleteFunc(t.note(ctx, g), func(v *mlcontext.Variable) bool { return !v.Trainable })
	if len(trainable) == 0 || (p.trainable != nil && !slices.Equal(p.trainable, trainable)) {
		panic(errors.New("the model needs trainable variables, and the same ones for every batch of one spec"))
	}
	p.trainable, p.lossDType = trainable, loss.DType()
	ctx.EnumerateGraphParams(g, func(scope, key string, value any) {
		if hook, ok := value.(train.ContextGraphFn); ok && key == train.TrainerPerStepUpdateGraphFnParamKey {
			p.hooks[scope] = hook
		}
	})

	results := []*graph.Node{graph.ConvertDType(loss, dtypes.Float64)}
	for _, v := range byName(trainable) {
		results = append(results, gradients[slices.Index(trainable, v)])
	}
	return results
}

func (t *Trainer) buildUpdate(ctx *mlcontext.Context, p *program, sorted []*graph.Node) {
	g := sorted[0].Graph()
	ctx.SetTraining(g, true)
	gradients := make([]*graph.Node, len(sorted))
	for i, v := range byName(p.trainable) {
		v.ValueGraph(g) // an optimizer updates the variables that the graph uses
		gradients[slices.Index(p.trainable, v)] = sorted[i]
	}
	t.optimizer.UpdateGraphWithGradients(ctx, gradients, p.lossDType)
	for _, scope := range slices.Sorted(maps.Keys(p.hooks)) {
		p.hooks[scope](ctx.InAbsPath(scope), g)
	}
	t.note(ctx, g)
}

// note returns the variables that g uses, and marks the new ones for a broadcast.
func (t *Trainer) note(ctx *mlcontext.Context, g *graph.Graph) (used []*mlcontext.Variable) {
	for v := range ctx.IterVariables() {
		if !v.InUseByGraph(g) || v.Name() == mlcontext.RNGStateVariableName {
			continue
		}
		if used = append(used, v); !t.shared[v] {
			t.shared[v] = false
		}
	}
	return used
}
