package dataparallel

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// batch is one rank's data for one step, and what its forward pass has made of that. The zero value has no samples.
type batch struct {
	program        *program
	inputs, labels []*tensors.Tensor
	owned          bool // The dataset has given its tensors away.
	weight         float64
	rows           int // It is 0 just when weight is.

	loss                   float64
	changes                changes
	gradients, predictions []*tensors.Tensor
}

// read takes the next batch of a dataset, and finds its program. It returns ErrEndOfData itself if there is none.
func (b *batch) read(m *model, dataset train.Dataset, training bool) error {
	if dataset == nil {
		return errors.New("the dataset is nil")
	}
	return m.tryBuilding(func() error {
		spec, inputs, labels, err := dataset.Yield()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a fault, such as a short file
			return ErrEndOfData
		} else if err != nil {
			return fmt.Errorf("dataset %q: %w", dataset.Name(), err)
		}
		b.inputs, b.labels, b.owned = inputs, labels, givesTensorsAway(dataset)
		arguments := slices.Concat(inputs, labels)
		switch {
		case len(inputs) == 0:
			return errors.New("the dataset has yielded no inputs")
		case slices.Contains(arguments, nil):
			return errors.New("the dataset has yielded a nil tensor")
		}
		if err := b.weigh(m); err != nil {
			return err
		}
		b.program, err = m.program(programKey{spec: spec, inputs: len(inputs), training: training}, buildableShapes(arguments))
		return err
	})
}

// givesTensorsAway knows two methods: the one that GoMLX calls, and the one that its error messages tell users to write.
func givesTensorsAway(dataset train.Dataset) bool {
	if d, ok := dataset.(train.DatasetCustomOwnership); ok && !d.IsOwnershipTransferred() {
		return false
	}
	d, ok := dataset.(interface{ FinalizeYieldsAfterUse() bool })
	return !ok || d.FinalizeYieldsAfterUse()
}

func (b *batch) weigh(m *model) error {
	rows := 1
	if first := b.inputs[0].Shape(); !first.IsScalar() {
		rows = first.Dimensions[0]
	}
	weight := float64(rows)
	if m.BatchWeight != nil {
		weight = m.BatchWeight(b.inputs, b.labels)
	}
	if weight < 0 || math.IsNaN(weight) || math.IsInf(weight, 0) {
		return fmt.Errorf("BatchWeight is %v: want a finite number, and at least 0", weight)
	}
	if weight > 0 {
		b.weight, b.rows = weight, max(rows, 1)
	}
	return nil
}

// buildableShapes gives a row to the tensors that have none. A rank with no samples builds the graphs only to create the
// variables, and few models can be built for an empty batch.
func buildableShapes(arguments []*tensors.Tensor) []shapes.Shape {
	all := make([]shapes.Shape, len(arguments))
	for i, t := range arguments {
		all[i] = t.Shape()
		if all[i].Rank() > 0 && all[i].Dimensions[0] == 0 {
			all[i] = withRows(all[i], 1)
		}
	}
	return all
}

// forward runs the first graph, and leaves all variables as they were. Each value of stream draws other random numbers.
func (b *batch) forward(stream int) error {
	p := b.program
	if b.weight == 0 {
		b.standIn()
		return nil
	}
	if p.model.LocalStatistics {
		stream = 0 // Each rank has a state of its own already.
	}
	return p.model.tryBuilding(func() error {
		var results []*tensors.Tensor
		drawn, err := p.drawRandom(stream, func() (err error) {
			results, err = p.forward.Exec(slices.Concat(b.inputs, b.labels))
			return err
		})
		if err != nil {
			return err
		}
		b.loss = tensors.ToScalar[float64](results[0])
		finalize(results[:1])
		values, rest := results[1:][:len(p.changed)], results[1+len(p.changed):]
		b.changes = changes{slices.Concat(p.changed, drawn.variables), slices.Concat(values, drawn.values)}
		b.gradients, b.predictions = rest[:len(p.sorted)], rest[len(p.sorted):]
		return nil
	})
}

// standIn takes the place of the forward pass for no samples. Its zeros add nothing to the other ranks' values, and
// receive the results.
func (b *batch) standIn() {
	p := b.program
	b.gradients = zerosLike(p.sorted)
	if p.model.LocalStatistics {
		return
	}
	changed := slices.Clone(p.changed)
	if p.random != nil {
		changed = append(changed, p.random)
	}
	b.changes = changes{changed, zerosLike(changed)}
}

func (b *batch) finalize() {
	finalize(b.changes.values, b.gradients, b.predictions)
	if b.owned {
		finalize(b.inputs, b.labels)
	}
}
