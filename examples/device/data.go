package main

import (
	"math"
	"math/rand/v2"

	"github.com/varflow/varflow/tensor"
)

// newBatch returns random points of a square, labelled 1 inside a circle around its centre, and 0 elsewhere. No line
// separates the two, so the hidden layer has to learn. A step and a rank always give the same batch.
func newBatch(step, rank int) (points, labels *tensor.Tensor) {
	random := rand.New(rand.NewPCG(uint64(step), uint64(rank)))
	points, labels = tensor.New[float32](batchSize, inputs), tensor.New[float32](batchSize, 1)
	xy, label := tensor.Data[float32](points), tensor.Data[float32](labels)
	for i := range batchSize {
		x, y := 4*random.Float64()-2, 4*random.Float64()-2
		xy[2*i], xy[2*i+1] = float32(x), float32(y)
		if math.Hypot(x, y) < 1.6 {
			label[i] = 1
		}
	}
	return points, labels
}

// randomWeights are scaled so that a layer's outputs vary about as much as its inputs.
func randomWeights(random *rand.Rand, rows, columns int) *tensor.Tensor {
	weights := tensor.New[float32](rows, columns)
	data := tensor.Data[float32](weights)
	for i := range data {
		data[i] = float32(random.NormFloat64() / math.Sqrt(float64(rows)))
	}
	return weights
}

// meanLoss is the cross-entropy of scores, which are the logarithms of the odds of the label 1.
func meanLoss(scores, labels []float32) float64 {
	var sum float64
	for i, score := range scores {
		sum += math.Log1p(math.Exp(float64(score))) - float64(labels[i]*score)
	}
	return sum / float64(len(scores))
}
