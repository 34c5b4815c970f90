package horovod_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// The hashes were taken on amd64 with the vector kernels. They cover the arithmetic around the optimizer's own: summing
// passes, scaling, compressing, combining and clipping.
func TestReplicasHaveTheSameBitsOnEveryProcessor(t *testing.T) {
	const weights, passes = 37, 12
	scaled := []horovod.Option{horovod.Prescale(0.3), horovod.Postscale(1.7), horovod.Compress(tensor.F16)}
	for _, c := range []struct {
		cfg  horovod.OptimizerConfig
		hash string
	}{
		{horovod.OptimizerConfig{ReduceOp: collective.Average, Passes: 2, ClipNorm: 0.7, Options: scaled}, "be8b595e066a222d"},
		{horovod.OptimizerConfig{ClipNorm: 0.7, LossScaling: &horovod.LossScaleConfig{Initial: 3, GrowEvery: 5}}, "0e00fb5faafd84b7"},
		{horovod.OptimizerConfig{ReduceOp: horovod.Adasum}, "f6eb22fb4f18fc82"},
	} {
		cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			p := horovod.Parameter{Name: "w", Value: tensor.Zeros(tensor.F32, weights), Grad: tensor.Zeros(tensor.F32, weights)}
			m := modelWith(r, must(optim.NewAdamW(optim.Config{LearningRate: 0.1, WeightDecay: 0.01})), c.cfg, p)
			random := rand.New(rand.NewPCG(1, uint64(r.g.Rank())))
			for range passes {
				grad := make([]float32, weights)
				for i := range grad {
					grad[i] = float32(random.IntN(2001)-1000) / 1000
				}
				linalg.Copy(ctx, r.e, p.Grad, floats(grad...))
				m.Step(ctx)
			}
			assert.NoError(t, r.e.Wait(ctx, p.Value))
			assert.Equal(t, c.hash, fmt.Sprintf("%.8x", sha256.Sum256(p.Value.Buffer().Bytes())), "%+v", c.cfg)
		})
	}
}
