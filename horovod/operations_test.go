package horovod_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestScalingAndCompression(t *testing.T) {
	cluster(t, 4, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		const n = 600_000 // more than one pack
		scaled, narrow := floats(slices.Repeat([]float32{float32(r.Rank() + 1)}, n)...), floats(60000, 1+1.0/4096)
		wide, whole := tensor.Wrap([]float64{257}), tensor.Wrap([]int32{257})
		r.AllReduce(ctx, "scaled", scaled, scaled, collective.Product, horovod.Prescale(2), horovod.Postscale(0.25))
		r.AllReduce(ctx, "narrow", narrow, narrow, collective.Average, horovod.Compress(tensor.F16))
		both := []*tensor.Tensor{wide, whole}
		r.GroupedAllReduce(ctx, "both", both, both, collective.Sum, horovod.Compress(tensor.BF16))
		r.want(ctx, t, narrow, 60000, 1)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.Equal(t, []float32{96}, slices.Compact(tensor.Data[float32](scaled)))
		assert.Equal(t, []float64{1024}, tensor.Data[float64](wide))
		assert.Equal(t, []int32{1028}, tensor.Data[int32](whole))

		r.AllReduce(ctx, "x", whole, whole, collective.Sum, horovod.Prescale(2))
		assert.ErrorContains(t, r.e.Wait(ctx, whole), "need floats")
		r.AllReduce(ctx, "x", wide, wide, collective.Sum, horovod.Postscale(float64(1+r.Rank()/3)))
		assert.ErrorContains(t, r.e.Wait(ctx, wide), "rank 3 has allreduce (sum) of float64[1] scaled by 1 and 2")
	})
}

func TestAdasum(t *testing.T) {
	for _, c := range []struct {
		in   [][]float32
		want []float32
	}{
		{[][]float32{{1, 0}, {1, 1}}, []float32{1.25, 0.75}},
		{[][]float32{{0, 0}, {3, 4}}, []float32{3, 4}},
		{[][]float32{{1, 0, 0}, {0, 2, 0}, {0, 0, 3}}, []float32{1, 2, 3}},
		{slices.Repeat([][]float32{{3, -1}}, 7), []float32{3, -1}},
		{[][]float32{{1, 0}, {1, 0}, {1, 1}}, []float32{1.25, 0.75}},
	} {
		cluster(t, len(c.in), horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			x, y := floats(make([]float32, len(c.want))...), floats(5)
			r.GroupedAllReduce(ctx, "x", []*tensor.Tensor{x, y}, []*tensor.Tensor{floats(c.in[r.Rank()]...), y}, horovod.Adasum)
			r.want(ctx, t, x, c.want...)
			r.want(ctx, t, y, 5)
		})
	}
}

func TestAGroupFailsAsOne(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		group := []*tensor.Tensor{floats(1), floats(2)}
		if r.Rank() == 1 {
			r.fail(ctx, group[1])
		}
		r.GroupedAllReduce(ctx, "group", group, group, collective.Sum)
		assertBlames(t, r.e.Wait(ctx, group[0]), 1, "boom")
		assert.Equal(t, []float32{1}, tensor.Data[float32](group[0]))
	})
}

func TestRowsOfDifferentRanks(t *testing.T) {
	cluster(t, 4, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		var out horovod.Output
		rows := []int{17, 32, 81, 12}
		r.AllGather(ctx, "x", &out, tensor.Wrap(slices.Repeat([]float32{float32(r.Rank())}, 2*rows[r.Rank()]), rows[r.Rank()], 2))
		all := r.got(ctx, t, &out)
		for rank, start := range []int{0, 17, 49, 130} {
			assert.Equal(t, 2*start, slices.Index(all, float32(rank)))
		}
		assert.Equal(t, []int{142, 2}, out.Tensor().Shape())
		assert.Equal(t, rows, out.Counts())

		r.AllToAll(ctx, "x", &out, out.Tensor(), rows)
		assert.Equal(t, slices.Repeat([]float32{float32(r.Rank())}, 8*rows[r.Rank()]), r.got(ctx, t, &out))
		assert.Equal(t, slices.Repeat(rows[r.Rank():][:1], 4), out.Counts())

		from, to := r.Share(18)
		assert.Equal(t, []int{5, 5, 4, 4}[r.Rank()], to-from)
		src, dst := floats(make([]float32, 18)...), floats(make([]float32, to-from)...)
		tensor.Data[float32](src)[4*r.Rank()+2] = 8
		r.ReduceScatter(ctx, "x", dst, src, collective.Average)
		r.want(ctx, t, dst, []float32{0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0}[from:to]...)

		r.AllGather(ctx, "x", &out, tensor.New[float32](1, 2+r.Rank()/3))
		assert.ErrorContains(t, r.e.Wait(ctx, &out), "rank 0 has allgather of float32[any 2], and rank 3 has allgather of float32[any 3]")
		r.AllToAll(ctx, "x", &out, tensor.New[float32](4+r.Rank()/2), nil)
		assertBlames(t, r.e.Wait(ctx, &out), 2, "adding up to 5 rows")
	})
}

func TestBarrier(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		start, v := time.Now(), vars.New("v")
		r.e.Push(ctx, ops.Op{Run: func(context.Context) error {
			time.Sleep(time.Duration(r.Rank()) * time.Second)
			return nil
		}}, vars.Read(v))
		r.Barrier(ctx, "b", v)
		assert.NoError(t, r.e.Wait(ctx, v))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestJoin(t *testing.T) {
	cluster(t, 3, horovod.Config{StallTimeout: time.Minute}, func(ctx context.Context, t *testing.T, r rank) {
		for range 2 {
			if r.want(ctx, t, r.sum(ctx, "x", 1), 6); r.Rank() != 0 {
				time.Sleep(time.Hour) // a join does not time out
				standIn(ctx, t, r)
			}
			time.Sleep([]time.Duration{0, 2 * time.Second, time.Second}[r.Rank()])
			last, err := r.Join(ctx)
			assert.NoError(t, err)
			assert.Equal(t, 1, last)
		}
		if r.Rank() != 2 {
			_, err := r.Join(ctx)
			assertBlames(t, err, 2, "closed")
		}
	})
}

// standIn runs on ranks 1 and 2, while rank 0 has joined.
func standIn(ctx context.Context, t *testing.T, r rank) {
	value := float32(r.Rank() + 1)
	for op, want := range []float32{collective.Sum: 5, collective.Average: 2.5, collective.Min: 2, collective.Max: 3, collective.Product: 6} {
		for _, n := range []int{1, 50_000} {
			x := floats(slices.Repeat([]float32{value}, n)...)
			r.AllReduce(ctx, "x", x, x, collective.ReduceOp(op))
			assert.NoError(t, r.e.Wait(ctx, x))
			assert.Equal(t, []float32{want}, slices.Compact(tensor.Data[float32](x)))
		}
	}
	half, small := tensor.Wrap([]tensor.Float16{tensor.ToFloat16(60000)}), tensor.Wrap([]int8{int8(-124 - r.Rank())})
	both := []*tensor.Tensor{half, small}
	r.GroupedAllReduce(ctx, "x", both, both, collective.Average)
	assert.NoError(t, r.e.Wait(ctx, half))
	assert.EqualValues(t, 60000, tensor.Data[tensor.Float16](half)[0].Float32())
	assert.EqualValues(t, -125, tensor.Data[int8](small)[0])

	var out horovod.Output
	x := floats(value)
	r.AllGather(ctx, "x", &out, x)
	assert.Equal(t, []float32{2, 3}, r.got(ctx, t, &out))
	r.AllToAll(ctx, "x", &out, floats(0, value, -value), nil)
	assert.Equal(t, [][]float32{1: {2, 3}, 2: {-2, -3}}[r.Rank()], r.got(ctx, t, &out))
	r.ReduceScatter(ctx, "x", x, floats(0, value, 2*value), collective.Average)
	r.want(ctx, t, x, 2.5*float32(r.Rank()))
	r.Broadcast(ctx, "x", x, x, 2)
	r.AllReduce(ctx, "x", x, x, horovod.Adasum)
	r.Barrier(ctx, "x", x)
	r.want(ctx, t, x, 5)

	r.Broadcast(ctx, "x", x, nil, 0)
	assertBlames(t, r.e.Wait(ctx, x), 0, "the root has joined")
	r.Gather(ctx, "x", x, floats(1), tensor.New[int32](1))
	assert.ErrorContains(t, r.e.Wait(ctx, x), "holds rows of the table has joined")
}

func TestProcessSets(t *testing.T) {
	cluster(t, 4, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		g, err := r.g.Split(ctx, r.Rank()%2, -1)
		require.NoError(t, err)
		pair, err := horovod.New(ctx, r.e, g, horovod.Config{})
		require.NoError(t, err)
		defer pair.Close(ctx)

		x := floats(float32(r.Rank() + 1))
		pair.AllReduce(ctx, "x", x, x, collective.Product)
		r.AllReduce(ctx, "x", x, x, collective.Sum)
		r.want(ctx, t, x, 2*1*3+2*2*4)
	})
}

func TestBroadcastOfStateAndValues(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		adam, err := optim.NewAdam(optim.Config{LearningRate: 0.001})
		require.NoError(t, err)
		w := tensor.Wrap([]float64{float64(r.Rank())})
		params := []horovod.Parameter{{Name: "w", Value: w}}
		if r.Rank() == 1 {
			adam.Step(ctx, r.e, "w", w, tensor.Wrap([]float64{1}))
		}
		r.BroadcastParameters(ctx, params, 1)
		assert.NoError(t, r.BroadcastState(ctx, adam, params, 1))
		adam.Step(ctx, r.e, "w", w, tensor.Wrap([]float64{0.5}))
		assert.NoError(t, r.e.Wait(ctx, w))
		assert.InDelta(t, 0.998067821, tensor.Data[float64](w)[0], 1e-9)

		type settings struct {
			Epoch int
			Names map[string]bool
		}
		got, err := horovod.BroadcastValue(ctx, r.Session, "settings", settings{r.Rank(), map[string]bool{strconv.Itoa(r.Rank()): true}}, 2)
		assert.NoError(t, err)
		assert.Equal(t, settings{2, map[string]bool{"2": true}}, got)
		_, err = horovod.BroadcastValue(ctx, r.Session, "bad", []chan int{nil}, 2)
		assertBlames(t, err, 2, "gob")
	})
}

func TestAllReduceBuffers(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		a, b := []float32{float32(r.Rank())}, []int64{int64(r.Rank()), 1}
		buffers := []tensor.Buffer{tensor.BufferOf(a), tensor.BufferOf(b)}
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		time.Sleep(time.Duration(r.Rank()/2) * 2 * time.Second)
		assertBlames(t, r.AllReduceBuffers(short, "x", buffers, collective.Sum), 2, "deadline")
		assert.NoError(t, r.AllReduceBuffers(ctx, "x", buffers, collective.Sum))
		assert.Equal(t, []float32{3}, a)
		assert.Equal(t, []int64{3, 3}, b)
		assert.NoError(t, r.e.WaitAll(ctx))
	})
}

func TestHorovodsVariablesAreDefaults(t *testing.T) {
	t.Setenv("HOROVOD_STALL_CHECK_TIME_SECONDS", "0")
	t.Setenv("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "90")
	t.Setenv("HOROVOD_FUSION_THRESHOLD", "0")
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		time.Sleep(time.Duration(r.Rank()) * time.Hour)
		assert.ErrorContains(t, r.e.Wait(ctx, r.sum(ctx, "x", 1)), "missing for 1m30s on rank 1")
		assert.Zero(t, r.logs.Len())
	})
	t.Setenv("HOROVOD_FUSION_THRESHOLD", "large")
	_, err := horovod.New(t.Context(), new(engine.Engine), collective.New(local.New(1)[0]), horovod.Config{})
	require.ErrorContains(t, err, `HOROVOD_FUSION_THRESHOLD is "large"`)
}

func Example() {
	_ = collective.RunLocal(context.Background(), 3, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)

		var all horovod.Output
		hvd.AllGather(ctx, "ranks", &all, tensor.Wrap(slices.Repeat([]int32{int32(g.Rank())}, g.Rank())))
		if err := e.Wait(ctx, &all); err == nil && g.Rank() == 0 {
			fmt.Println(tensor.Data[int32](all.Tensor()), all.Counts())
		}
		return nil
	})
	// Output: [1 2 2] [0 1 2]
}

func TestALargeTensorIsPostscaledWhereItLands(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		src, dst := floats(slices.Repeat([]float32{3}, 50_000)...), tensor.New[float32](50_000)
		r.AllReduce(ctx, "x", dst, src, collective.Sum, horovod.Postscale(0.25))
		assert.NoError(t, r.e.Wait(ctx, dst))
		assert.Equal(t, []float32{1.5}, slices.Compact(tensor.Data[float32](dst)))
		assert.Equal(t, []float32{3}, slices.Compact(tensor.Data[float32](src)))
	})
}

// A tensor that is cut into several transfers must not have its next part overwritten by the last.
func TestALargeResultMayOverlapItsSourceAtAnOffset(t *testing.T) {
	const n = 2<<20 + 3 // more than 16 MiB
	for name, c := range map[string]struct {
		push   func(ctx context.Context, r rank, dst, src *tensor.Tensor)
		factor float64
	}{
		"allreduce": {func(ctx context.Context, r rank, dst, src *tensor.Tensor) {
			r.AllReduce(ctx, "x", dst, src, collective.Sum)
		}, 2},
		"prescaled": {func(ctx context.Context, r rank, dst, src *tensor.Tensor) {
			r.AllReduce(ctx, "x", dst, src, collective.Sum, horovod.Prescale(2))
		}, 4},
		"broadcast": {func(ctx context.Context, r rank, dst, src *tensor.Tensor) { r.Broadcast(ctx, "x", dst, src, 0) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				values := make([]float64, n+1)
				for i := range values {
					values[i] = float64(i)
				}
				whole := tensor.Wrap(values)
				c.push(ctx, r, whole.Slice(1, n+1), whole.Slice(0, n))
				assert.NoError(t, r.e.WaitAll(ctx))
				wrong := 0
				for i, x := range values[1:] {
					if x != c.factor*float64(i) {
						wrong++
					}
				}
				assert.Zero(t, wrong)
			})
		})
	}
}
