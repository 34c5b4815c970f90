package horovod_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func TestGatherAndItsBackwardPass(t *testing.T) {
	for _, blocks := range [][]int{{0, 3}, {0, 1, 1, 3}, {0, 0, 3, 3}} {
		cluster(t, len(blocks)-1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			from, to := blocks[r.Rank()], blocks[r.Rank()+1]
			table := tensor.Wrap([]float32{1, 2, 3, 4, 5, 6}, 3, 2).Slice(from, to)
			first, end := r.Share(5)
			indices := tensor.Wrap([]int32{2, -1, 0, 2, 3}).Slice(first, end)
			rows := tensor.Wrap(slices.Repeat([]float32{9}, 2*(end-first)), end-first, 2)

			r.Gather(ctx, "x", rows, table, indices)
			r.want(ctx, t, rows, []float32{5, 6, 0, 0, 1, 2, 5, 6, 0, 0}[2*first:2*end]...)
			linalg.Fill(ctx, r.e, rows, 1)
			r.Scatter(ctx, "x", table, rows, indices)
			r.want(ctx, t, table, []float32{1, 1, 0, 0, 2, 2}[2*from:2*to]...)

			r.Gather(ctx, "x", tensor.New[float32](7, 2), table, indices)
			assert.ErrorContains(t, r.e.WaitAll(ctx), "not float32[7 2]")
		})
	}
}

func TestScatterIsTheGradientOfGather(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		const width, asked, step = 2, 12, 1e-6
		held := []int{1, 4, 2}
		random := rand.New(rand.NewPCG(uint64(r.Rank()), 0))
		table, indices := tensor.New[float64](held[r.Rank()], width), tensor.New[int64](3, asked/3)
		for i := range tensor.Data[float64](table) {
			tensor.Data[float64](table)[i] = random.NormFloat64()
		}
		for i := range asked {
			tensor.Data[int64](indices)[i] = random.Int64N(9) - 1
		}

		// The loss is the sum over all ranks of sin(i + y[i]), and rows is left holding its gradient.
		rows := tensor.New[float64](3, asked/3, width)
		loss := func() float64 {
			r.Gather(ctx, "forward", rows, table, indices)
			assert.NoError(t, r.e.WaitAll(ctx))
			sum, y := []float64{0}, tensor.Data[float64](rows)
			for i := range y {
				sum[0], y[i] = sum[0]+math.Sin(float64(i)+y[i]), math.Cos(float64(i)+y[i])
			}
			assert.NoError(t, r.AllReduceBuffers(ctx, "loss", []tensor.Buffer{tensor.BufferOf(sum)}, collective.Sum))
			return sum[0]
		}
		base, gradient := loss(), tensor.New[float64](held[r.Rank()], width)
		r.Scatter(ctx, "backward", gradient, rows, indices)
		assert.NoError(t, r.e.WaitAll(ctx))

		for owner, n := range held {
			for i := range n * width {
				if owner != r.Rank() {
					loss()
					continue
				}
				tensor.Data[float64](table)[i] += step
				assert.InDelta(t, tensor.Data[float64](gradient)[i], (loss()-base)/step, 1e-4)
				tensor.Data[float64](table)[i] -= step
			}
		}
	})
}

func TestScatterRoundsHalfFloatsOnce(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		src := tensor.Wrap(slices.Repeat([]tensor.BFloat16{tensor.ToBFloat16(1)}, 300))
		table := tensor.New[tensor.BFloat16](1)
		r.Scatter(ctx, "x", table, src, tensor.New[int32](300))
		assert.NoError(t, r.e.Wait(ctx, table))
		assert.EqualValues(t, 600*(1-r.Rank()), tensor.Data[tensor.BFloat16](table)[0].Float32())
	})
}
