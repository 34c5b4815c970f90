package main

import (
	"io"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/varflow/varflow/examples/internal/mnistdata"
)

// oneBatch is a train.Dataset that has one batch, of some images of a set. There may be none.
type oneBatch struct {
	set    *mnistdata.Set
	chosen []int
	ended  bool
}

func (b *oneBatch) Name() string { return "mnist" }

func (b *oneBatch) Reset() { b.ended = false }

func (b *oneBatch) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if b.ended {
		return nil, nil, nil, io.EOF
	}
	b.ended = true
	x, y := batchOf(b.set, b.chosen)
	return nil, []*tensors.Tensor{x}, []*tensors.Tensor{y}, nil
}

func batchOf(set *mnistdata.Set, chosen []int) (images, labels *tensors.Tensor) {
	pixels, digits := make([]float32, 0, len(chosen)*mnistdata.Pixels), make([]int32, 0, len(chosen))
	for _, i := range chosen {
		for _, ink := range set.Image(i) {
			pixels = append(pixels, float32(ink)/255)
		}
		digits = append(digits, int32(set.Labels[i]))
	}
	return tensors.FromFlatDataAndDimensions(pixels, len(chosen), mnistdata.Pixels), tensors.FromFlatDataAndDimensions(digits, len(chosen), 1)
}
