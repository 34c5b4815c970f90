package dataparallel

import (
	"errors"
	"math/rand/v2"

	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
)

// noteRandom finds out whether a forward graph draws random numbers.
func (p *program) noteRandom(g *graph.Graph) {
	var random *mlcontext.Variable
	if v := p.model.Context.InspectVariableIfLoaded(mlcontext.RootScope, mlcontext.RNGStateVariableName); v != nil && v.InUseByGraph(g) {
		random = v.SetTrainable(false) // GoMLX leaves it trainable when it comes from one of its checkpoints.
	}
	if p.built && random != p.random {
		panic(errors.New("the model must draw random numbers for every batch of one spec, or for none"))
	}
	p.random = random
}

// drawRandom calls run while the state of the random numbers is that of a stream. It then puts the common state back, and
// returns what run has made of the stream's.
//
// The graph gets a copy to use up, and is not treated as in detachChanges, because the pure-Go back end leaves a word of
// the new state undefined unless it may overwrite the old one. Two runs would then differ in their bits.
func (p *program) drawRandom(stream int, run func() error) (drawn changes, err error) {
	if p.random == nil {
		return drawn, run()
	}
	before := p.random.MustValue()
	if err := p.random.SetValuePreservingOld(streamOf(before, stream)); err != nil {
		return drawn, err
	}
	defer func() { err = errors.Join(err, p.random.SetValuePreservingOld(before)) }()
	if err := run(); err != nil {
		return drawn, err
	}
	return changes{[]*mlcontext.Variable{p.random}, []*tensors.Tensor{p.random.MustValue()}}, nil
}

// streamOf derives a state from the one that all ranks hold. So the ranks' dropout masks differ, and there is still only
// one state to save, whatever their number. Stream 0 is a copy, so that one rank draws what GoMLX alone would.
func streamOf(state *tensors.Tensor, stream int) *tensors.Tensor {
	words := tensors.MustCopyFlatData[uint64](state)
	if stream != 0 {
		for i, word := range words {
			words[i] = rand.NewPCG(word, uint64(stream)).Uint64()
		}
	}
	return tensors.FromFlatDataAndDimensions(words, state.Shape().Dimensions...)
}
