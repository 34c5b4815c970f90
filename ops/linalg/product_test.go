package linalg_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func random(seed uint64, shape ...int) *tensor.Tensor {
	r, x := rand.New(rand.NewPCG(seed, seed)), tensor.New[float32](shape...)
	data := tensor.Data[float32](x)
	for i := range data {
		data[i] = r.Float32() - 0.5
	}
	return x
}

func TestALargeProductIsTheSameOnAnyNumberOfWorkers(t *testing.T) {
	a, b := random(1, 300, 270), random(2, 300, 290)
	product := func(workers int) []float32 {
		e, err := engine.New(engine.Config{Workers: workers})
		require.NoError(t, err)
		c := tensor.New[float32](270, 290)
		linalg.Gemm(t.Context(), e, c, blas.Trans, blas.NoTrans, 0.5, a, b, 0)
		require.NoError(t, e.Close(t.Context()))
		return tensor.Data[float32](c)
	}
	alone := product(1)
	want := linalg.General32(tensor.New[float32](270, 290))
	blas32.Gemm(blas.Trans, blas.NoTrans, 0.5, linalg.General32(a), linalg.General32(b), 0, want)
	require.InDeltaSlice(t, want.Data, alone, 1e-4)
	for _, workers := range []int{2, 5, 64} {
		require.Equal(t, alone, product(workers), "%d workers", workers)
	}
}

// markingBLAS is gonum's BLAS, but for a product that only leaves a mark.
type markingBLAS struct{ gonum.Implementation }

func (markingBLAS) Sgemm(_, _ blas.Transpose, _, _, _ int, _ float32, _ []float32, _ int, _ []float32, _ int, _ float32, c []float32, _ int) {
	c[0] = 42
}

func TestTheBLASIsChosenWhenTheOpRuns(t *testing.T) {
	ctx, e := start(t)
	t.Cleanup(func() { blas32.Use(gonum.Implementation{}) })
	a, c := tensor.Wrap([]float32{3}, 1, 1), tensor.New[float32](1, 1)
	for want, implementation := range map[float32]blas.Float32{42: markingBLAS{}, 9: gonum.Implementation{}} {
		pushed := make(chan struct{})
		e.Push(ctx, ops.Op{Run: func(context.Context) error {
			<-pushed
			blas32.Use(implementation)
			return nil
		}}, vars.Write(a))
		linalg.MatMul(ctx, e, c, a, a)
		close(pushed)
		require.NoError(t, e.Wait(ctx, c))
		require.Equal(t, []float32{want}, tensor.Data[float32](c))
	}
}
