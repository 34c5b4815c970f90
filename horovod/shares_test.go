package horovod_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func TestAShardedUpdateNeedsNoSecondCopy(t *testing.T) {
	shapes := [][]int{{7, 3}, {2}, {0, 4}, {1, 5}, {40_001}, {3, 0}, {9}}
	for _, threshold := range []int{0, -1} {
		cluster(t, 3, horovod.Config{FusionThreshold: threshold}, func(ctx context.Context, t *testing.T, r rank) {
			var weights []*tensor.Tensor
			for i, shape := range shapes {
				w, grad := tensor.New[float32](shape...), tensor.New[float32](shape...)
				for j := range w.Len() {
					tensor.Data[float32](grad)[j] = float32((i + j) * (r.Rank() + 1))
				}
				from, to := r.Share(shape[0])
				r.ReduceScatter(ctx, fmt.Sprint("grad ", i), grad.Slice(from, to), grad, collective.Sum)
				linalg.Axpy(ctx, r.e, w.Slice(from, to), -1, grad.Slice(from, to))
				r.AllGatherInto(ctx, fmt.Sprint("weights ", i), w, w.Slice(from, to))
				weights = append(weights, w)
			}
			assert.NoError(t, r.e.WaitAll(ctx))
			for i, w := range weights {
				want := make([]float32, w.Len())
				for j := range want {
					want[j] = -6 * float32(i+j)
				}
				assert.True(t, slices.Equal(want, tensor.Data[float32](w)), "tensor %d", i)
			}
		})
	}
}

func TestSmallReduceScattersAndGathersOfSharesAreFused(t *testing.T) {
	profilers := make(chan *trace.Profiler, 2)
	meter(t, func(e *engine.Engine) horovod.Config {
		p := trace.New(e, trace.Config{})
		p.Start()
		profilers <- p
		return horovod.Config{Profiler: p}
	}, func(ctx context.Context, r rank, settle func() int64) {
		// Rank 0 makes its calls first, so that the uses become complete as fast as rank 1 can make its own.
		time.Sleep(time.Duration(r.Rank()) * time.Second)
		for i := range 100 {
			x := floats(1, 2, 3)
			r.ReduceScatter(ctx, fmt.Sprint("scatter ", i), x.Slice(r.Share(3)), x, collective.Sum)
			r.AllGatherInto(ctx, fmt.Sprint("gather ", i), x, x.Slice(r.Share(3)))
			defer r.want(ctx, t, x, 2, 4, 6)
		}
		settle()
		fused := map[string]bool{}
		for _, s := range (<-profilers).Trace().Spans {
			kind, _, _ := strings.Cut(s.Name, " ")
			fused[kind] = fused[kind] || s.Fused > 1
		}
		assert.Equal(t, map[string]bool{"scatter": true, "gather": true}, fused)
	})
}

func TestAllGatherIntoRefusesWhatIsNoShare(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		dst := tensor.New[int8](3, 2)
		r.AllGatherInto(ctx, "x", dst, tensor.New[int8](2, 2))
		assertBlames(t, r.e.Wait(ctx, dst), 1, "src is int8[2 2], and has to be int8[1 2]")

		scalar := tensor.New[int8]()
		r.AllGatherInto(ctx, "x", scalar, scalar)
		assertBlames(t, r.e.Wait(ctx, scalar), 0, "has no rows")

		// From another tensor, it heals dst.
		from, to := r.Share(3)
		r.AllGatherInto(ctx, "x", dst, tensor.Wrap([]int8{1, 2, 3, 4, 5, 6}, 3, 2).Slice(from, to))
		assert.NoError(t, r.e.Wait(ctx, dst))
		assert.Equal(t, []int8{1, 2, 3, 4, 5, 6}, tensor.Data[int8](dst))
	})
}

func TestAJoinedRankHasNoShareToGive(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 1 {
			a, b, w := floats(1, 2), floats(3, 4), floats(5, 6)
			r.ReduceScatter(ctx, "a", a.Slice(1, 2), a, collective.Average)
			r.ReduceScatter(ctx, "b", b.Slice(1, 2), b, collective.Average)
			r.AllGatherInto(ctx, "w", w, w.Slice(1, 2))
			r.want(ctx, t, a, 1, 2)
			r.want(ctx, t, b, 3, 4)
			assert.ErrorContains(t, r.e.Wait(ctx, w), "mismatch: a rank that holds a share of the rows has joined")
		}
		_, err := r.Join(ctx)
		assert.NoError(t, err)
	})
}
