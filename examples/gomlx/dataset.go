package main

import (
	"io"
	"math/rand/v2"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/varflow/varflow/examples/internal/mnistdata"
)

// shard is a train.Dataset of one rank's share of each batch. All ranks shuffle alike, so the batches do not depend on
// their number.
type shard struct {
	set               *mnistdata.Set
	rank, size, batch int // batch is over all ranks
	epoch             uint64
	left              []int
}

func (s *shard) Name() string { return "mnist" }

// Reset begins the next epoch.
func (s *shard) Reset() {
	s.epoch++
	s.left = rand.New(rand.NewPCG(seed, s.epoch)).Perm(s.set.Len())
}

func (s *shard) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if len(s.left) < s.batch {
		return nil, nil, nil, io.EOF
	}
	rows := s.batch / s.size
	x, y := batchOf(s.set, s.left[s.rank*rows:][:rows])
	s.left = s.left[s.batch:]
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
