package main

import (
	"context"
	"math"
	"slices"

	"github.com/varflow/varflow/examples/internal/mnistdata"
	"github.com/varflow/varflow/tensor"
)

// pass holds the tensors of one forward and backward pass. Its methods with a context are the bodies of ops, which
// use the data of the tensors that those ops declare.
type pass struct {
	images, labels, hidden, logits *tensor.Tensor
	loss, dLogits, dHidden         *tensor.Tensor
	votes                          *tensor.Tensor // the ranks that have been interrupted
}

func newPass(rows int) *pass {
	matrix := func(columns int) *tensor.Tensor { return tensor.New[float32](rows, columns) }
	return &pass{
		images: matrix(mnistdata.Pixels), labels: tensor.New[uint8](rows), loss: tensor.New[float64](),
		votes:  tensor.New[float64](),
		hidden: matrix(hiddenUnits), dHidden: matrix(hiddenUnits),
		logits: matrix(mnistdata.Classes), dLogits: matrix(mnistdata.Classes),
	}
}

// row returns a row of one of the pass's matrices.
func (p *pass) row(matrix *tensor.Tensor, i int) []float32 {
	width := matrix.Len() / p.labels.Len()
	return tensor.Data[float32](matrix)[i*width:][:width]
}

// shades has the input for each value of a pixel. Looking it up takes half as long as dividing.
var shades = func() (table [256]float32) {
	for ink := range table {
		table[ink] = float32(ink) / 255
	}
	return table
}()

// set puts the i-th image of a set in row r.
func (p *pass) set(r int, set *mnistdata.Set, i int) {
	pixels := p.row(p.images, r)
	for j, ink := range set.Image(i)[:len(pixels)] {
		pixels[j] = shades[ink]
	}
	tensor.Data[uint8](p.labels)[r] = set.Labels[i]
}

func (p *pass) relu(context.Context) error {
	hidden := tensor.Data[float32](p.hidden)
	for i, x := range hidden {
		hidden[i] = max(x, 0)
	}
	return nil
}

func (p *pass) reluBackward(context.Context) error {
	dHidden := tensor.Data[float32](p.dHidden)
	for i, x := range tensor.Data[float32](p.hidden) {
		// In this form the compiler needs no branch, which the processor would often guess wrong.
		slope := 0
		if x > 0 {
			slope = 1
		}
		dHidden[i] *= float32(slope)
	}
	return nil
}

// crossEntropy sums the softmax loss over the rows, and computes its gradient.
func (p *pass) crossEntropy(context.Context) error {
	loss := 0.0
	for i, label := range tensor.Data[uint8](p.labels) {
		logits, grad := p.row(p.logits, i), p.row(p.dLogits, i)
		top, total := slices.Max(logits), float32(0)
		for j, x := range logits {
			grad[j] = float32(math.Exp(float64(x - top)))
			total += grad[j]
		}
		for j := range grad {
			grad[j] /= total
		}
		grad[label]--
		loss += math.Log(float64(total)) - float64(logits[label]-top)
	}
	tensor.Data[float64](p.loss)[0] = loss
	return nil
}

// meanLoss and anyInterrupted may be called when the pass has ended.
func (p *pass) meanLoss() float64 { return tensor.Data[float64](p.loss)[0] / batchSize }

func (p *pass) anyInterrupted() bool { return tensor.Data[float64](p.votes)[0] > 0 }
