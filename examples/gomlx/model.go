package main

import (
	"crypto/sha256"

	"github.com/gomlx/gomlx/pkg/core/graph"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"

	"github.com/varflow/varflow/examples/internal/mnistdata"
)

// paramHidden is the parameter of the context that gives the width of the hidden layer.
const paramHidden = "hidden"

// model is a plain GoMLX model, which knows nothing of ranks: a network with one hidden layer.
func model(ctx *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node {
	hidden := activations.Relu(layers.DenseWithBias(ctx.In("hidden"), inputs[0], mlcontext.MustGetParam[int](ctx, paramHidden)))
	return []*graph.Node{layers.DenseWithBias(ctx.In("output"), hidden, mnistdata.Classes)}
}

// hash covers the trainable variables.
func hash(ctx *mlcontext.Context) ([]byte, error) {
	h := sha256.New()
	for v := range ctx.IterVariables() {
		if !v.Trainable {
			continue
		}
		if err := v.MustValue().ConstBytes(func(data []byte) { h.Write(data) }); err != nil {
			return nil, err
		}
	}
	return h.Sum(nil), nil
}
