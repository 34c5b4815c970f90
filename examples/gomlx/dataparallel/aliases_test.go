package dataparallel_test

import (
	"context"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/graph"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/examples/gomlx/dataparallel"
	"github.com/varflow/varflow/testutil"
)

func TestRanksCountAlikeAndKeepWhatTheirForwardPassChanges(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		cfg, n := config(t, 0, sgd()), 1+2*r.Group.Rank()
		cfg.Loss = nil
		cfg.Model = func(ctx *mlcontext.Context, _ any, inputs []*graph.Node) []*graph.Node {
			g := inputs[0].Graph()
			size := graph.Const(g, float32(n))
			ctx.VariableWithValueGraph("size", size).SetTrainable(false)
			train.AddLoss(ctx, graph.Mul(size, ctx.VariableWithValue("w", float32(1)).ValueGraph(g)))
			return nil
		}
		trainer, err := dataparallel.New(r.Session, cfg)
		if err != nil {
			return err
		}
		loss, err := trainer.Step(ctx, &rows{n: n})
		assert.InDelta(t, 2, loss, 1e-6)
		assert.InDeltaSlice(t, []float32{0.8}, weights(cfg.Context), 1e-6)
		assert.Equal(t, float32(n), cfg.Context.GetVariable("size").MustValue().Value())
		return err
	})
}
