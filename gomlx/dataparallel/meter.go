package dataparallel

import (
	"context"
	"fmt"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
)

// meter updates a list of metrics.
//
// GoMLX's metrics have no way to merge two results, and a mean of the ranks' is wrong for a ratio, a median or a mask. So
// every rank updates its own metrics with the rows of all, and gets what one process would.
type meter struct {
	model    *model
	metrics  []metrics.Interface
	training bool

	// variables holds the metrics' running values. It is apart from the model's context, so that they stay out of
	// checkpoints, and so that a new one resets them all: the Reset of GoMLX's moving average does nothing.
	variables *mlcontext.Context
	execs     map[int]*mlcontext.Exec // by the number of labels
	changed   map[graph.GraphId][]*mlcontext.Variable
	latest    []*tensors.Tensor
}

// reading is the metrics' results for one batch, which count only once they are recorded.
type reading struct {
	results []*tensors.Tensor
	changes changes
}

// measure gives the metrics the batches of all ranks. It changes nothing that they remember.
func (m *meter) measure(ctx context.Context, r ranks, b *batch, all totals) (got reading, err error) {
	if len(m.metrics) == 0 {
		return got, nil
	}
	labels, predictions, err := r.gather(ctx, b, all)
	if err != nil {
		return got, err
	}
	arguments := slices.Concat([]*tensors.Tensor{tensors.FromScalar(all.loss)}, labels, predictions)
	defer finalize(arguments)
	err = try(func() error {
		results, g, err := m.exec(len(labels)).ExecWithGraph(arguments)
		if err == nil {
			got = reading{results[:len(m.metrics)], changes{m.changed[g.GraphId()], results[len(m.metrics):]}}
		}
		return err
	})
	if err != nil {
		return got, fmt.Errorf("metrics: %w", err)
	}
	return got, nil
}

// exec returns the graph that takes the loss, so many labels, and the predictions.
func (m *meter) exec(labels int) *mlcontext.Exec {
	if m.variables == nil {
		m.begin()
	}
	if m.execs[labels] != nil {
		return m.execs[labels]
	}
	build := func(ctx *mlcontext.Context, arguments []*graph.Node) (results []*graph.Node) {
		loss, predictions, g := arguments[0], arguments[1+labels:], arguments[0].Graph()
		if len(predictions) > 0 && predictions[0].DType().IsFloat() {
			loss = graph.ConvertDType(loss, predictions[0].DType()) // A mean metric weighs its results in that dtype.
		}
		ctx.SetTraining(g, m.training)
		train.AddLoss(ctx, loss) // A metric finds it with train.GetLosses.
		for _, metric := range m.metrics {
			results = append(results, metric.UpdateGraph(ctx, slices.Clip(arguments[1:1+labels]), predictions))
		}
		changed, values := detachChanges(ctx, g)
		m.changed[g.GraphId()] = changed
		return append(results, values...)
	}
	m.execs[labels] = mlcontext.MustNewExec(m.model.Backend, m.variables, build).SetMaxCache(-1)
	return m.execs[labels]
}

func (m *meter) begin() {
	variables := mlcontext.New().Checked(false)
	m.model.Context.EnumerateParams(func(scope, key string, value any) { variables.InAbsPath(scope).SetParam(key, value) })
	for _, metric := range m.metrics {
		metric.Reset(variables)
	}
	m.variables, m.execs, m.changed = variables, map[int]*mlcontext.Exec{}, map[graph.GraphId][]*mlcontext.Variable{}
}

// record makes a reading count.
func (m *meter) record(got reading) error {
	return try(func() error {
		for i, metric := range m.metrics {
			if inGo, ok := metric.(metrics.UpdateGo); ok {
				inGo.UpdateGo(got.results[i])
			}
		}
		m.latest = got.results
		return got.changes.apply()
	})
}

// values returns nil if nothing has been recorded.
func (m *meter) values() []*tensors.Tensor {
	values := slices.Clone(m.latest)
	for i := range values {
		if inGo, ok := m.metrics[i].(metrics.UpdateGo); ok {
			values[i] = inGo.ReadGo()
		}
	}
	return values
}

// reset forgets the batches so far.
func (m *meter) reset() {
	for _, exec := range m.execs {
		exec.Finalize()
	}
	m.variables, m.execs, m.changed, m.latest = nil, nil, nil, nil
}
