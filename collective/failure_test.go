package collective_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

func TestMismatchFailsAllRanksAndNotTheGroup(t *testing.T) {
	f32 := func(n int) tensor.Buffer { return tensor.NewBuffer(tensor.F32, n) }
	everywhere(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		i32 := tensor.NewBuffer(tensor.I32, 4)
		usual := func() error { return g.AllReduce(ctx, f32(4), f32(4), collective.Sum) }
		for _, c := range []struct {
			want       string
			odd, usual func() error
		}{
			{"rank 0 called AllReduce (sum) of 4 float32, and rank 2 Barrier", func() error { return g.Barrier(ctx) }, usual},
			{"rank 2 AllReduce (sum) of 99999 float32", func() error { return g.AllReduce(ctx, f32(99999), f32(99999), collective.Sum) }, usual},
			{"rank 2 AllReduce (sum) of 4 int32", func() error { return g.AllReduce(ctx, i32, i32, collective.Sum) }, usual},
			{"rank 2 AllReduce (max)", func() error { return g.AllReduce(ctx, f32(4), f32(4), collective.Max) }, usual},
			{"differ in length", func() error { return g.AllReduce(ctx, f32(3), f32(4), collective.Sum) }, usual},
			{"differ in dtype", func() error { return g.AllReduce(ctx, i32, f32(4), collective.Sum) }, usual},
			{"no such reduce op", func() error { return g.AllReduce(ctx, i32, i32, 77) }, usual},
			{"no such root", func() error { return g.Broadcast(ctx, i32, 3) }, usual},
			{"from root 1", func() error { return g.Broadcast(ctx, i32, 1) }, func() error { return g.Broadcast(ctx, i32, 0) }},
			{
				"parts [1 1 2] do not add up to 3",
				func() error { return g.AllGather(ctx, f32(3), f32(2)) }, func() error { return g.AllGather(ctx, f32(3), f32(1)) },
			},
			{
				"rank 2 sends 0 elements to rank 1, which expects 1",
				func() error { return g.AllToAll(ctx, f32(3), f32(2), nil, []int{1, 0, 1}) },
				func() error { return g.AllToAll(ctx, f32(3), f32(3), nil, nil) },
			},
		} {
			call := c.usual
			if g.Rank() == 2 {
				call = c.odd
			}
			err := call()
			assert.ErrorIs(t, err, collective.ErrMismatch)
			assert.ErrorContains(t, err, c.want)
			assert.NoError(t, usual())
		}
	})
}

var errRegistered = errors.New("a registered error")

func TestAbort(t *testing.T) {
	collective.RegisterError(errRegistered)
	everywhere(t, []int{2, 10}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		duplicate, err := g.Duplicate(ctx)
		assert.NoError(t, err)
		split, err := g.Split(ctx, 0, -1)
		assert.NoError(t, err)
		defer split.Close()
		assert.NoError(t, split.Barrier(ctx))
		if g.Rank() == 1 {
			g.Abort(errors.Join(errBoom, errRegistered))
		}
		for _, err := range []error{g.Barrier(ctx), g.Barrier(ctx), duplicate.Barrier(ctx)} {
			assertBlames(t, err, 1, collective.ErrAborted)
			assert.ErrorContains(t, err, "boom")
			assert.ErrorIs(t, err, errRegistered)
			assert.Equal(t, g.Rank() == 1, errors.Is(err, errBoom))
		}
		assert.NoError(t, split.Barrier(ctx))
	})
}

func TestAnAbortReachesACallThatDoesNotNeedItsRank(t *testing.T) {
	everywhere(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		if g.Rank() == 2 {
			g.Abort(errBoom)
			return
		}
		assertBlames(t, g.Recv(ctx, tensor.Buffer{}, 1-g.Rank()), 2, collective.ErrAborted)
	})
}

// Under -race, writing the buffer after a cancelled call shows whether another rank still uses it.
func TestCancellingACallAbortsTheGroup(t *testing.T) {
	for round := range 6 {
		everywhere(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			buf := data(g.Rank(), tensor.F32, 100_000)
			var err error
			for i := 0; err == nil; i++ {
				if i == round && g.Rank() == 1 {
					go cancel()
				}
				if round%2 == 0 {
					err = g.AllReduce(ctx, buf, buf, collective.Max)
				} else {
					err = g.Broadcast(ctx, buf, 1)
				}
				clear(buf.Bytes())
			}
			assertBlames(t, err, 1, collective.ErrAborted)
			assert.ErrorIs(t, err, context.Canceled)
		})
	}
}

func TestALostRankFailsOnlyTheCallsThatNeedIt(t *testing.T) {
	everywhere(t, []int{2, 4, 12}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		duplicate, err := g.Duplicate(ctx)
		assert.NoError(t, err)
		buf := data(g.Rank(), tensor.F32, 100_000)
		assert.NoError(t, g.AllReduce(ctx, buf, buf, collective.Sum))
		if g.Rank() == 1 {
			assert.NoError(t, g.CloseWithError(errBoom))
		} else if g.Size() == 4 {
			assertBlames(t, duplicate.Recv(ctx, buf, 1), 1, collective.ErrRankLost)
			switch g.Rank() {
			case 2:
				assert.NoError(t, duplicate.Send(ctx, buf, 3))
			case 3:
				assert.NoError(t, duplicate.Recv(ctx, buf, 2))
			}
		}
		for range 2 {
			err = g.AllReduce(ctx, buf, buf, collective.Sum)
			assertBlames(t, err, 1, collective.ErrRankLost)
			assert.ErrorContains(t, err, "boom")
		}
	})
}

func TestOverlapIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ends := local.New(2)
		a, b := collective.New(ends[0]), collective.New(ends[1])
		var first callback.Future
		callback.Go(first.Done, func() error { return a.Barrier(t.Context()) })
		synctest.Wait()
		require.ErrorContains(t, a.Barrier(t.Context()), "one call at a time")
		require.ErrorContains(t, a.Send(t.Context(), tensor.Buffer{}, 1), "one call at a time")
		require.NoError(t, b.Barrier(t.Context()))
		require.NoError(t, first.Wait(t.Context()))
	})
}

func TestRunLocalClosesWhatARankLeavesOpen(t *testing.T) {
	for _, fail := range []func() error{func() error { return errBoom }, func() error { panic(errBoom) }} {
		err := collective.RunLocal(t.Context(), 3, func(ctx context.Context, g *collective.Group) error {
			split, err := g.Split(ctx, 0, -1)
			if err != nil {
				return err
			}
			if g.Rank() == 2 {
				return fail()
			}
			err = split.Barrier(ctx)
			assertBlames(t, err, 2, collective.ErrRankLost)
			return err
		})
		assertBlames(t, err, 2, errBoom)
	}
	require.ErrorContains(t, collective.RunLocal(t.Context(), 0, nil), "0 ranks")
}

// marker is a plugin whose native all-reduce is recognizably wrong, and supports only float32.
type marker struct{ backend.Backend }

func (marker) AllReduce(_ context.Context, dst, src tensor.Buffer, _ collective.ReduceOp) error {
	if src.DType() != tensor.F32 {
		return fmt.Errorf("%v: %w", src.DType(), errors.ErrUnsupported)
	}
	tensor.Elements[float32](dst)[0] = -1
	return nil
}

func TestNativeCollectivesAreUsedOrFallBack(t *testing.T) {
	ends := local.New(2)
	runEnds(t, []backend.Backend{marker{ends[0]}, marker{ends[1]}}, func(ctx context.Context, g *collective.Group) {
		f, i := []float32{1}, []int32{int32(g.Rank() + 1)}
		assert.NoError(t, g.AllReduce(ctx, tensor.BufferOf(f), tensor.BufferOf(f), collective.Sum))
		assert.NoError(t, g.AllReduce(ctx, tensor.BufferOf(i), tensor.BufferOf(i), collective.Sum))
		assert.EqualValues(t, -1, f[0])
		assert.EqualValues(t, 3, i[0])
	})
}

func TestARankThatLeavesOverAnotherGroupsAbortIsOnlyLost(t *testing.T) {
	lost := backend.Lost(7, errBoom)
	for _, cause := range []error{errBoom, lost} {
		everywhere(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
			if g.Rank() == 1 {
				other := collective.New(local.New(1)[0])
				other.Abort(cause)
				assert.NoError(t, g.CloseWithError(other.Barrier(ctx)))
				return
			}
			buf := tensor.NewBuffer(tensor.U8, 1)
			assertBlames(t, g.Recv(ctx, buf, 1), 1, collective.ErrRankLost)
			if g.Rank() == 0 {
				assert.NoError(t, g.Send(ctx, buf, 2))
			} else {
				assert.NoError(t, g.Recv(ctx, buf, 0))
			}
		})
	}
}
