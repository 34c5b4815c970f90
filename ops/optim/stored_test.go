package optim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func TestStoredDTypesAreNeverStepped(t *testing.T) {
	ctx, e := start(t)
	o, err := optim.NewAdam(optim.Config{LearningRate: 1, MasterWeights: true})
	require.NoError(t, err)
	for _, dtype := range tensortest.StoredDTypes() {
		for _, n := range []int{0, 3} {
			stored := tensortest.Noise(1, dtype, n)
			for _, pair := range [][2]*tensor.Tensor{{stored, tensor.Zeros(dtype, n)}, {stored, tensor.New[float32](n)}, {tensor.New[float32](n), stored}} {
				weights, grad := pair[0], pair[1]
				require.ErrorContains(t, o.Update(ctx, "w", grad, weights), dtype.String())
				o.Step(ctx, e, "w", weights, grad)
				require.ErrorContains(t, e.WaitAll(ctx), dtype.String())
			}
			_, err := o.State("w", stored)
			require.ErrorContains(t, err, dtype.String())
			require.Equal(t, tensortest.Noise(1, dtype, n).Buffer(), stored.Buffer())
		}
	}
	require.NoError(t, o.Update(ctx, "w", tensor.New[float32](2), tensor.New[float32](2)))
}
