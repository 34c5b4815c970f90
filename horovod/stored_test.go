package horovod_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func bytesOf(tensors ...*tensor.Tensor) (joined []byte) {
	for _, t := range tensors {
		joined = append(joined, t.Buffer().Bytes()...)
	}
	return joined
}

// assertJoins checks that got has the dtype of the parts, and their bytes one after the other.
func assertJoins(t *testing.T, got *tensor.Tensor, parts ...*tensor.Tensor) {
	t.Helper()
	assert.Equal(t, parts[0].DType(), got.DType())
	assert.True(t, bytes.Equal(bytesOf(parts...), bytesOf(got)), "wrong data in %v", got)
}

// moveStored checks the calls that only move data and that can do without a rank. The first active ranks make them.
func (r rank) moveStored(ctx context.Context, t *testing.T, dtype tensor.DType, active int) {
	// The short broadcasts are fused if they share a batch, and the long one always travels alone.
	root, cuts := active-1, []int{0, 0, 1, 8, 75, 140_075}
	whole := tensortest.Noise(r.Rank(), dtype, cuts[len(cuts)-1])
	copies := make([]*tensor.Tensor, len(cuts)-1)
	for i := range copies {
		copies[i] = tensor.Zeros(dtype, cuts[i+1]-cuts[i])
		r.Broadcast(ctx, fmt.Sprint("broadcast ", i), copies[i], whole.Slice(cuts[i], cuts[i+1]), root)
	}

	var gathered, swapped horovod.Output
	counts := make([]int, r.Size())
	copy(counts, slices.Repeat([]int{1}, active))
	r.AllGather(ctx, "gather", &gathered, tensortest.Noise(r.Rank(), dtype, r.Rank(), 3))
	r.AllToAll(ctx, "swap", &swapped, tensortest.Noise(r.Rank(), dtype, active, 3), counts)
	if !assert.NoError(t, r.e.WaitAll(ctx)) {
		return
	}

	assertJoins(t, tensortest.Noise(root, dtype, whole.Len()), copies...)
	var blocks, rows []*tensor.Tensor
	for from := range active {
		blocks = append(blocks, tensortest.Noise(from, dtype, from, 3))
		rows = append(rows, tensortest.Noise(from, dtype, active, 3).Slice(r.Rank(), r.Rank()+1))
	}
	assertJoins(t, gathered.Tensor(), blocks...)
	assertJoins(t, swapped.Tensor(), rows...)
}

// reduceStored checks that each reduction that can do without a rank is refused.
func (r rank) reduceStored(ctx context.Context, t *testing.T, dtype tensor.DType, n int) {
	x, share, beside := tensortest.Noise(1, dtype, n*r.Size()), tensor.Zeros(dtype, n), floats(5)
	refused := func(err error) {
		t.Helper()
		assertBlames(t, err, 0, fmt.Sprintf("of %v: the dtype has no arithmetic", x))
		assert.ErrorIs(t, err, collective.ErrMismatch)
	}
	for _, op := range []collective.ReduceOp{collective.Sum, collective.Average, collective.Min, collective.Max, collective.Product, horovod.Adasum} {
		dst := tensor.Zeros(dtype, x.Len())
		r.AllReduce(ctx, "x", dst, x, op)
		refused(r.e.Wait(ctx, dst))
		r.GroupedAllReduce(ctx, "x", []*tensor.Tensor{beside, dst}, []*tensor.Tensor{floats(1), x}, op)
		refused(r.e.Wait(ctx, beside))
		refused(r.AllReduceBuffers(ctx, "x", []tensor.Buffer{x.Buffer()}, op))
		if op != horovod.Adasum {
			r.ReduceScatter(ctx, "x", share, x, op)
			refused(r.e.Wait(ctx, share))
		}
	}
	assertJoins(t, x, tensortest.Noise(1, dtype, x.Len()))
	assert.Equal(t, []float32{5}, tensor.Data[float32](beside))
}

func TestStoredDTypesMoveAndAreNeverReduced(t *testing.T) {
	for _, c := range []struct{ ranks, active, threshold int }{{1, 1, 0}, {3, 3, 0}, {3, 3, -1}, {3, 2, 0}, {3, 2, -1}} {
		cluster(t, c.ranks, horovod.Config{FusionThreshold: c.threshold}, func(ctx context.Context, t *testing.T, r rank) {
			if r.Rank() < c.active {
				for _, dtype := range tensortest.StoredDTypes() {
					r.moveStored(ctx, t, dtype, c.active)
				}
				for _, dtype := range tensortest.StoredDTypes() {
					r.reduceStored(ctx, t, dtype, 0)
					r.reduceStored(ctx, t, dtype, 2)
				}
				r.want(ctx, t, r.sum(ctx, "x", 2), float32(c.active*(c.active+1)))
			}
			_, err := r.Join(ctx)
			assert.NoError(t, err)
		})
	}
}

func TestATableOfAStoredDTypeIsGatheredAndNotScattered(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		cluster(t, ranks, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			for _, dtype := range tensortest.StoredDTypes() {
				table, rows := tensortest.Noise(r.Rank(), dtype, 2, 5), tensortest.Noise(9, dtype, 3, 5)
				indices := tensor.Wrap([]int32{int32(2*ranks - 1), -1, 0})
				for _, n := range []int{0, 3} {
					sums := tensor.Zeros(dtype, 2, 5)
					r.Scatter(ctx, "table", sums, rows.Slice(0, n), indices.Slice(0, n))
					assertBlames(t, r.e.Wait(ctx, sums), 0, fmt.Sprintf("scatter of %v: the dtype has no arithmetic", sums))
				}
				r.Gather(ctx, "table", rows, table, indices)
				assert.NoError(t, r.e.Wait(ctx, rows))
				first, last := tensortest.Noise(0, dtype, 2, 5).Slice(0, 1), tensortest.Noise(ranks-1, dtype, 2, 5).Slice(1, 2)
				assertJoins(t, rows, last, tensor.Zeros(dtype, 5), first)
			}
		})
	}
}

func TestAParameterOfAStoredDTypeMustBeFrozen(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for _, dtype := range tensortest.StoredDTypes() {
			adam := must(optim.NewAdam(optim.Config{LearningRate: 1}))
			table, w := tensortest.Noise(r.Rank(), dtype, 4, 3), floats(float32(r.Rank()))
			params := []horovod.Parameter{{Name: "table", Value: table, Grad: tensor.Zeros(dtype, 4, 3)}, {Name: "w", Value: w, Grad: floats(1)}}
			_, err := horovod.NewOptimizer(r.Session, adam, params, horovod.OptimizerConfig{})
			assert.ErrorContains(t, err, fmt.Sprintf(`parameter "table" is %v, which has no arithmetic`, table))
			_, err = horovod.NewOptimizer(r.Session, adam, []horovod.Parameter{{Name: "w", Value: w, Grad: tensor.Zeros(dtype, 1)}}, horovod.OptimizerConfig{})
			assert.ErrorContains(t, err, "needs a gradient that fits it, not "+dtype.String())

			params[0].Grad = nil
			r.BroadcastParameters(ctx, params, 1)
			assert.NoError(t, r.BroadcastState(ctx, adam, params, 1))
			o := must(horovod.NewOptimizer(r.Session, adam, params, horovod.OptimizerConfig{}))
			o.Step(ctx)
			assert.NoError(t, r.e.WaitAll(ctx))
			assert.InDelta(t, 0, tensor.Data[float32](w)[0], 1e-4)
			assertJoins(t, table, tensortest.Noise(1, dtype, 4, 3))

			state := must(horovod.State(adam, params))
			assert.Same(t, table, state["table"])
			assert.NotContains(t, state, "__kvstore__/state0/table")
		}
	})
}
