package dataparallel

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// programKey is what a program depends on, apart from the shapes of a batch, for each of which GoMLX compiles it.
type programKey struct {
	spec     any // the dataset's
	inputs   int
	training bool
}

// program is a step as two graphs. For evaluation it has only the first, with no changes and no gradients.
type program struct {
	programKey
	model *model

	// forward takes the inputs and the labels, and changes no variable but random. It gives the loss as a float64, the new
	// values of changed, the gradients of sorted, and the predictions if there are metrics.
	forward *mlcontext.Exec
	// update takes the gradients of sorted.
	update *mlcontext.Exec

	// These are found out when the first graph is built.
	built     bool
	common    variableSet           // those that all ranks must hold alike before the program first runs
	changed   []*mlcontext.Variable // by name
	trainable []*mlcontext.Variable // in the context's order, which is the optimizers'
	sorted    []*mlcontext.Variable // trainable, by name
	random    *mlcontext.Variable   // the state of the random numbers, if the model draws any
	lossDType dtypes.DType
	hooks     map[string]train.ContextGraphFn // by scope: what follows an update, such as a constraint
}

// program returns that of a key, with all its variables initialized.
func (m *model) program(key programKey, arguments []shapes.Shape) (*program, error) {
	if p := m.programs[key]; p != nil {
		return p, nil
	}
	p := &program{programKey: key, model: m, common: variableSet{}, hooks: map[string]train.ContextGraphFn{}}

	// Variables come into being when a graph is built, and the broadcast needs them before one runs. So each graph is built
	// once more than it is compiled. Exec.PreCompile will not do: it takes the values of the variables that a graph changes.
	ctx := m.Context.Checked(false)
	first, second := graph.NewGraph(m.Backend, "forward"), graph.NewGraph(m.Backend, "update")
	defer first.Finalize()
	defer second.Finalize()
	results := p.buildForward(ctx, parametersLike(first, arguments))
	if key.training {
		p.buildUpdate(ctx, parametersLike(second, results[1+len(p.changed):][:len(p.sorted)]))
		p.update = mlcontext.MustNewExec(m.Backend, ctx, p.buildUpdate)
	}
	if err := ctx.InitializeVariables(m.Backend, nil); err != nil {
		return nil, err
	}
	// Each size of an elastic job brings other shares, so GoMLX's limit on the number of shapes would end a long one.
	p.forward = mlcontext.MustNewExec(m.Backend, ctx, p.buildForward).SetMaxCache(-1)
	m.programs[key] = p
	return p, nil
}

func parametersLike[T shapes.HasShape](g *graph.Graph, values []T) (nodes []*graph.Node) {
	for i, v := range values {
		nodes = append(nodes, graph.Parameter(g, fmt.Sprint("argument", i), v.Shape()))
	}
	return nodes
}

func (p *program) buildForward(ctx *mlcontext.Context, arguments []*graph.Node) []*graph.Node {
	m, g := p.model, arguments[0].Graph()
	ctx.SetTraining(g, p.training)
	predictions := m.Model(ctx, p.spec, slices.Clip(arguments[:p.inputs]))
	if m.Loss != nil {
		train.AddLoss(ctx, m.Loss(arguments[p.inputs:], predictions))
	}
	if _, ok := ctx.InAbsPath(train.TrainerAbsoluteScope).GetGraphParam(g, train.TrainerLossGraphParamKey); !ok {
		panic(errors.New("there is no loss: set Config.Loss, or call train.AddLoss in the model"))
	}
	loss := train.GetLosses(ctx, g)
	p.noteVariables(g)
	p.noteRandom(g)

	results, metrics := []*graph.Node{graph.ConvertDType(loss, dtypes.Float64)}, m.EvalMetrics
	if p.training {
		results, metrics = append(results, p.buildChangesAndGradients(ctx, loss)...), m.TrainMetrics
	} else {
		detachChanges(ctx, g)
	}
	if len(metrics) > 0 {
		results = append(results, predictions...)
	}
	p.built = true
	return results
}

func (p *program) buildChangesAndGradients(ctx *mlcontext.Context, loss *graph.Node) []*graph.Node {
	g := loss.Graph()
	var trainable []*mlcontext.Variable
	for v := range ctx.IterVariables() {
		if v.Trainable && v.InUseByGraph(g) {
			trainable = append(trainable, v)
		}
	}
	if len(trainable) == 0 || (p.built && !slices.Equal(p.trainable, trainable)) {
		panic(errors.New("the model needs trainable variables, and the same ones for every batch of one spec"))
	}
	gradientOf := map[*mlcontext.Variable]*graph.Node{}
	for i, gradient := range ctx.BuildTrainableVariablesGradientsGraph(loss) {
		if !dtypeOf[gradient.DType()].IsFloat() {
			panic(fmt.Errorf("cannot average a gradient of %v, that of %q", gradient.DType(), trainable[i].ScopeAndName()))
		}
		gradientOf[trainable[i]] = gradient
	}

	changed, results := detachChanges(ctx, g)
	if p.built && !slices.Equal(p.changed, changed) {
		panic(errors.New("the model must change the same variables for every batch of one spec"))
	}
	p.changed, p.trainable, p.sorted, p.lossDType = changed, trainable, byName(trainable), loss.DType()
	ctx.EnumerateGraphParams(g, func(scope, key string, value any) {
		if hook, ok := value.(train.ContextGraphFn); ok && key == train.TrainerPerStepUpdateGraphFnParamKey {
			p.hooks[scope] = hook
		}
	})
	for _, v := range p.sorted {
		results = append(results, gradientOf[v])
	}
	return results
}

func (p *program) buildUpdate(ctx *mlcontext.Context, sorted []*graph.Node) {
	g := sorted[0].Graph()
	ctx.SetTraining(g, true)
	gradientOf := map[*mlcontext.Variable]*graph.Node{}
	for i, v := range p.sorted {
		v.ValueGraph(g) // An optimizer updates the variables that the graph uses.
		gradientOf[v] = sorted[i]
	}
	gradients := make([]*graph.Node, len(sorted))
	for i, v := range p.trainable {
		gradients[i] = gradientOf[v]
	}
	p.model.optimizer.UpdateGraphWithGradients(ctx, gradients, p.lossDType)
	for _, scope := range slices.Sorted(maps.Keys(p.hooks)) {
		p.hooks[scope](ctx.InAbsPath(scope), g)
	}
	p.noteVariables(g)
}

// noteVariables adds the variables that a graph uses to the common ones. It panics, as a graph's function does to fail.
func (p *program) noteVariables(g *graph.Graph) {
	m := p.model
	for v := range m.Context.IterVariables() {
		used := v.InUseByGraph(g)
		// Even a variable that is not used matters if it has no value, since to initialize it may draw random numbers.
		if m.inState != nil && !m.inState[v] && (used || !v.HasValue()) {
			panic(fmt.Errorf("the state lacks the variable %q: give NewReplica a sample for which the model creates it", v.ScopeAndName()))
		}
		if used && (!m.LocalStatistics || v.Name() != mlcontext.RNGStateVariableName) {
			p.common[v] = true
		}
	}
}
