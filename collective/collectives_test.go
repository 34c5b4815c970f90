package collective_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

// These tests are of the shared algorithms. Package testutil checks each back end.

var sizes = []int{1, 2, 3, 5}

func TestAllReduce(t *testing.T) {
	shared(t, sizes, func(ctx context.Context, t *testing.T, g *collective.Group) {
		check := func(dtype tensor.DType, op collective.ReduceOp, n int) {
			src, dst := data(g.Rank(), dtype, n), tensor.NewBuffer(dtype, n)
			want := reduced(g.Size(), dtype, n, op)
			assert.NoError(t, g.AllReduce(ctx, dst, src, op))
			assertSame(t, want, dst, dtype, op, n)
			assertSame(t, data(g.Rank(), dtype, n), src, "the source")
			assert.NoError(t, g.AllReduce(ctx, src, src, op))
			assertSame(t, want, src, "in place", dtype, op, n)
		}
		for _, dtype := range dtypes {
			for _, op := range allOps {
				for _, n := range []int{0, 1, g.Size() - 1, 67} {
					check(dtype, op, n)
				}
			}
			check(dtype, collective.Average, 40_001)
		}
		check(tensor.F32, collective.Sum, 900_001)

		both := data(g.Rank(), tensor.F32, 50_001)
		assert.NoError(t, g.AllReduce(ctx, both.Slice(1, 50_001), both.Slice(0, 50_000), collective.Sum))
		assertSame(t, reduced(g.Size(), tensor.F32, 50_000, collective.Sum), both.Slice(1, 50_001), "overlapping")
	})
}

func TestKnownResults(t *testing.T) {
	shared(t, []int{4}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for _, n := range []int{1, 100, 100_000} {
			half := slices.Repeat([]tensor.Float16{tensor.ToFloat16(60000)}, n)
			assert.NoError(t, g.AllReduce(ctx, tensor.BufferOf(half), tensor.BufferOf(half), collective.Average))
			assert.EqualValues(t, 60000, half[n-1].Float32())

			ordered := slices.Repeat([]float32{[]float32{1e8, 1, -1e8, 1}[g.Rank()]}, n)
			assert.NoError(t, g.AllReduce(ctx, tensor.BufferOf(ordered), tensor.BufferOf(ordered), collective.Sum))
			assert.Equal(t, []float32{1}, slices.Compact(ordered), "only rank order gives 1")
		}
	})
}

func TestBroadcast(t *testing.T) {
	shared(t, sizes, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for root := range g.Size() {
			for _, n := range []int{0, 1, g.Size() - 1, 11, 5000, 700_001} {
				buf := data(g.Rank(), tensor.I32, n)
				assert.NoError(t, g.Broadcast(ctx, buf, root))
				assertSame(t, data(root, tensor.I32, n), buf, root, n)
			}
		}
	})
}

// uneven returns the offsets of parts of different lengths, of which the second is empty.
func uneven(size, scale int) []int {
	offsets := []int{0}
	for r := range size {
		offsets = append(offsets, offsets[r]+(r+2)%3*scale)
	}
	return offsets
}

func TestAllGatherAndReduceScatter(t *testing.T) {
	shared(t, append(sizes, 10), func(ctx context.Context, t *testing.T, g *collective.Group) {
		for _, dtype := range []tensor.DType{tensor.BF16, tensor.F64, tensor.U8} {
			for _, scale := range []int{0, 1, 30, 40_001} {
				offsets := uneven(g.Size(), scale)
				total, from, to := offsets[g.Size()], offsets[g.Rank()], offsets[g.Rank()+1]
				want := reduced(g.Size(), dtype, total, collective.Average)

				part, all := tensor.NewBuffer(dtype, to-from), data(g.Rank(), dtype, total)
				assert.NoError(t, g.ReduceScatter(ctx, part, all, collective.Average))
				assertSame(t, want.Slice(from, to), part, dtype, scale)
				assert.NoError(t, g.AllGather(ctx, all, part))
				assertSame(t, want, all, dtype, scale)

				for _, start := range []int{from, 0} {
					all = data(g.Rank(), dtype, total)
					part = all.Slice(start, start+to-from)
					assert.NoError(t, g.ReduceScatter(ctx, part, all, collective.Average))
					assert.NoError(t, g.AllGather(ctx, all, part))
					assertSame(t, want, all, "in place", dtype, scale)
				}
			}
		}
	})
}

func TestAllToAll(t *testing.T) {
	shared(t, sizes, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for _, scale := range []int{0, 1, 30_000} {
			var src, want []int32
			var srcCounts, dstCounts []int
			part := func(from, to int) []int32 { return slices.Repeat([]int32{int32(10*from + to)}, (from+2*to+1)%4*scale) }
			for r := range g.Size() {
				out, in := part(g.Rank(), r), part(r, g.Rank())
				src, srcCounts = append(src, out...), append(srcCounts, len(out))
				want, dstCounts = append(want, in...), append(dstCounts, len(in))
			}
			dst := tensor.NewBuffer(tensor.I32, len(want))
			assert.NoError(t, g.AllToAll(ctx, dst, tensor.BufferOf(src), dstCounts, srcCounts))
			assertSame(t, tensor.BufferOf(want), dst, scale)
		}

		var got, want []int8
		for r := range g.Size() {
			got, want = append(got, int8(10*g.Rank()+r)), append(want, int8(10*r+g.Rank()))
		}
		assert.NoError(t, g.AllToAll(ctx, tensor.BufferOf(got), tensor.BufferOf(got), nil, nil))
		assert.Equal(t, want, got)
	})
}

func TestBarrier(t *testing.T) {
	var arrived atomic.Int32
	shared(t, []int{9}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for round := range 20 {
			arrived.Add(1)
			assert.NoError(t, g.Barrier(ctx))
			assert.GreaterOrEqual(t, int(arrived.Load()), 9*(round+1))
		}
	})
}

func TestSendAndRecv(t *testing.T) {
	shared(t, []int{2, 3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		next, previous := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
		lengths := []int{0, 1, 10, 11, 1000, 1_200_000}
		var sender sync.WaitGroup
		sender.Go(func() {
			for _, n := range lengths {
				for range 2 {
					assert.NoError(t, g.Send(ctx, data(g.Rank(), tensor.F32, n), next))
				}
			}
		})
		for _, n := range lengths {
			assert.ErrorIs(t, g.Recv(ctx, tensor.NewBuffer(tensor.F32, n+1), previous), collective.ErrMismatch)
			got := tensor.NewBuffer(tensor.F32, n)
			assert.NoError(t, g.Recv(ctx, got, previous))
			assertSame(t, data(previous, tensor.F32, n), got, n)
		}
		sender.Wait()
		assert.ErrorContains(t, g.Send(ctx, tensor.Buffer{}, g.Rank()), "has no peer")
		assert.NoError(t, g.Barrier(ctx))
	})
}

func TestSplit(t *testing.T) {
	members := func(ctx context.Context, t *testing.T, sub *collective.Group, rank int) []int32 {
		defer func() { assert.NoError(t, sub.Close()) }()
		all := make([]int32, sub.Size())
		assert.NoError(t, sub.AllGather(ctx, tensor.BufferOf(all), tensor.BufferOf([]int32{int32(rank)})))
		assert.Equal(t, sub.Rank(), sub.LocalRank())
		return all
	}
	shared(t, []int{8}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		r := g.Rank()
		if sub, err := g.Split(ctx, r%2, -1); assert.NoError(t, err) {
			assert.Equal(t, r/2, sub.Rank())
			assert.Equal(t, [][]int32{{0, 2, 4, 6}, {1, 3, 5, 7}}[r%2], members(ctx, t, sub, r))
		}
		sub, err := g.Split(ctx, []int{5, 5, 5, 9, -1, -1, -1, -1}[r], (8-r)/2)
		if assert.NoError(t, err) && assert.Equal(t, r >= 4, sub == nil) && sub != nil {
			assert.Equal(t, [][]int32{{1, 2, 0}, {3}}[r/3], members(ctx, t, sub, r))
		}
	})
}

func TestRoundsAndBytesOn64Ranks(t *testing.T) {
	const n, small, large = 64, 128, 1 << 18 // float32 elements
	const headers = (n - 1) * 64
	ends := local.New(n)
	for r := range ends {
		ends[r] = &plain{Backend: ends[r]}
	}
	wantSmall, wantLarge := reduced(n, tensor.F32, small, collective.Sum), reduced(n, tensor.F32, large, collective.Sum)
	runEnds(t, ends, func(ctx context.Context, g *collective.Group) {
		p := ends[g.Rank()].(*plain)
		costs := func(name string, err error, rounds, bytes int) {
			assert.NoError(t, err)
			assert.LessOrEqual(t, p.rounds, rounds, name)
			assert.LessOrEqual(t, max(p.sent, p.received), headers+bytes, name)
			p.rounds, p.sent, p.received = 0, 0, 0
		}
		tiny, a, b := data(g.Rank(), tensor.F32, 2), data(g.Rank(), tensor.F32, small), data(g.Rank(), tensor.F32, large)
		const share = 4 * large * (n - 1) / n
		part := tensor.NewBuffer(tensor.F32, large/n)

		costs("barrier", g.Barrier(ctx), 2, 0)
		costs("tiny all-reduce", g.AllReduce(ctx, tiny, tiny, collective.Sum), 2, 0)
		costs("small all-reduce", g.AllReduce(ctx, a, a, collective.Sum), 4, 4*small*(n-1))
		assertSame(t, wantSmall, a)
		costs("small broadcast", g.Broadcast(ctx, a, 5), 2+6, 6*4*small)
		costs("reduce-scatter", g.ReduceScatter(ctx, part, b, collective.Sum), 3, share)
		costs("all-reduce", g.AllReduce(ctx, b, b, collective.Sum), 4, 2*share)
		assertSame(t, wantLarge, b)
		costs("all-to-all", g.AllToAll(ctx, b, b, nil, nil), 3, share)
		costs("all-gather", g.AllGather(ctx, b, part), 3, share)
		costs("broadcast", g.Broadcast(ctx, b, 5), 4, 4*large)
		assertSame(t, wantLarge, b)
	})
}

func ExampleRunLocal() {
	err := collective.RunLocal(context.Background(), 4, func(ctx context.Context, g *collective.Group) error {
		x := []float32{float32(g.Rank())}
		if err := g.AllReduce(ctx, tensor.BufferOf(x), tensor.BufferOf(x), collective.Average); err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Println(x)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// [1.5]
	// <nil>
}
