package horovod_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestNamesMatchInAnyOrderAndFusionChangesNothing(t *testing.T) {
	for _, threshold := range []int{-1, 0, 100} {
		for _, n := range []int{1, 3, 20} {
			cluster(t, n, horovod.Config{FusionThreshold: threshold}, func(ctx context.Context, t *testing.T, r rank) {
				lengths := []int{0, 1, n - 1, 7, 1000, 40_000}
				var got, want []*tensor.Tensor
				for i, length := range slices.Repeat(lengths, 2) {
					random := rand.New(rand.NewPCG(uint64(r.Rank()), uint64(i)))
					x := tensor.Zeros([]tensor.DType{tensor.F32, tensor.F16}[i%5/4], length)
					for j := range min(length, 50) {
						kernel.Fill(x.Buffer().Slice(j, j+1), random.NormFloat64())
					}
					got, want = append(got, x), append(want, tensor.Zeros(x.DType(), length))
					assert.NoError(t, r.g.AllReduce(ctx, want[i].Buffer(), x.Buffer(), collective.ReduceOp(i%2)))
				}
				for _, i := range rand.New(rand.NewPCG(uint64(r.Rank()), 0)).Perm(len(got)) {
					r.AllReduce(ctx, strconv.Itoa(i), got[i], got[i], collective.ReduceOp(i%2), horovod.Priority(i%3))
				}
				assert.NoError(t, r.e.WaitAll(ctx))
				for i := range got {
					assert.True(t, bytes.Equal(want[i].Buffer().Bytes(), got[i].Buffer().Bytes()), "tensor %d", i)
				}
			})
		}
	}
}

func TestUsesOfANameMeetInCallOrder(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		first := floats(float32(r.Rank() + 1))
		if r.Rank() == 0 { // here the second use gets its turn before the first
			r.e.Push(ctx, ops.Op{Async: func(_ context.Context, done callback.Done) {
				time.AfterFunc(time.Second, func() { done(nil) })
			}}, vars.Write(first))
		}
		r.AllReduce(ctx, "x", first, first, collective.Sum)
		second := r.sum(ctx, "x", 10)
		r.want(ctx, t, first, 3)
		r.want(ctx, t, second, 30)
	})
}

func TestBroadcast(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		var outs []*tensor.Tensor
		for i := range 12 {
			x := floats(float32(r.Rank()), float32(i))
			if outs = append(outs, x); r.Rank() != i%3 {
				r.fail(ctx, x)
			} else if i >= 6 {
				outs[i] = floats(0, 0)
			}
			r.Broadcast(ctx, "x", outs[i], x, i%3)
		}
		for i, x := range outs {
			r.want(ctx, t, x, float32(i%3), float32(i))
		}

		x := floats(1)
		if r.Rank() == 1 {
			r.fail(ctx, x)
		}
		r.Broadcast(ctx, "x", x, x, 1)
		assertBlames(t, r.e.Wait(ctx, x), 1, "boom")
	})
}

func TestFailureCrossesRanks(t *testing.T) {
	cluster(t, 4, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		before, grad := r.sum(ctx, "before", 1), floats(1)
		if r.Rank() >= 2 {
			r.fail(ctx, grad)
		}
		r.AllReduce(ctx, "grad", grad, grad, collective.Sum)
		next := r.sum(ctx, "grad", 2)

		err := r.e.Wait(ctx, grad)
		assert.EqualError(t, err, `op "allreduce grad": rank 2: op "load": boom`)
		assertBlames(t, err, 2, "boom")
		assert.Equal(t, r.Rank() == 2, errors.Is(err, errBoom))
		r.want(ctx, t, before, 10)
		r.want(ctx, t, next, 20)
		assert.Equal(t, r.Rank() == 3, r.e.WaitAll(ctx) != nil, "only rank 3's own failure is still unreported")

		for range 50 {
			r.AllReduce(ctx, "again", grad, grad, collective.Sum)
		}
		assert.EqualError(t, r.e.Wait(ctx, grad), `op "allreduce again": rank 0: op "allreduce grad": rank 2: op "load": boom`)
	})
}

func TestEveryKindOfBadCallReachesTheOthers(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		freed := floats(1)
		r.e.Free(ctx, freed, nil)
		for _, c := range []struct {
			ctx      context.Context
			src      *tensor.Tensor
			op       collective.ReduceOp
			text     string
			sentinel error
		}{
			{cancelled, floats(1), collective.Sum, "canceled", context.Canceled},
			{ctx, freed, collective.Sum, "Free", engine.ErrFreed},
			{ctx, nil, collective.Sum, "nil variable", nil},
			{ctx, floats(1, 2), collective.Sum, "dst is float32[1], and has to be float32[2]", collective.ErrMismatch},
			{ctx, floats(1), 99, "unknown ReduceOp(99)", collective.ErrMismatch},
		} {
			dst := floats(1)
			if r.Rank() == 1 {
				r.AllReduce(c.ctx, "x", dst, c.src, c.op)
			} else {
				r.AllReduce(ctx, "x", dst, dst, collective.Sum)
			}
			err := r.e.Wait(ctx, dst)
			if assert.ErrorContains(t, err, c.text); r.Rank() != 1 {
				assertBlames(t, err, 1, c.text)
			}
			if c.sentinel != nil {
				assert.ErrorIs(t, err, c.sentinel)
			}
			r.want(ctx, t, r.sum(ctx, "x", 1), 6)
		}
		assert.ErrorContains(t, r.e.Wait(ctx, r.sum(ctx, strings.Repeat("x", 5000), 1)), "the limit is 4096")
	})
}

func TestCancellingAfterContributingChangesNothing(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		time.Sleep(time.Duration(r.Rank()) * 2 * time.Second)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		r.want(ctx, t, r.sum(short, "x", 1), 3)
	})
}

func TestMismatch(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for _, c := range []struct {
			want string
			x    *tensor.Tensor
			op   collective.ReduceOp
			root int
		}{
			{"allreduce (sum) of float32[3 2]", tensor.New[float32](3, 2), collective.Sum, -1},
			{"allreduce (sum) of int32[2 3]", tensor.New[int32](2, 3), collective.Sum, -1},
			{"allreduce (min) of float32[2 3]", tensor.New[float32](2, 3), collective.Min, -1},
			{"broadcast of float32[2 3] from root 1", tensor.New[float32](2, 3), 0, 1},
		} {
			switch {
			case r.Rank() != 2:
				c.x = tensor.New[float32](2, 3)
				r.AllReduce(ctx, "x", c.x, c.x, collective.Sum)
			case c.root < 0:
				r.AllReduce(ctx, "x", c.x, c.x, c.op)
			default:
				r.Broadcast(ctx, "x", c.x, c.x, c.root)
			}
			err := r.e.Wait(ctx, c.x)
			assert.ErrorIs(t, err, collective.ErrMismatch)
			assert.ErrorContains(t, err, "rank 0 has allreduce (sum) of float32[2 3], and rank 2 has "+c.want)
		}
		r.want(ctx, t, r.sum(ctx, "x", 1), 6)
	})
}

func TestALateRankIsNamedAndDoesNotSlipAStep(t *testing.T) {
	for _, late := range []int{0, 2} {
		cluster(t, 3, horovod.Config{StallWarning: time.Minute, StallTimeout: time.Hour}, func(ctx context.Context, t *testing.T, r rank) {
			start := time.Now()
			if r.Rank() == late {
				time.Sleep(90 * time.Minute)
			}
			err := r.e.Wait(ctx, r.sum(ctx, "x", 1))
			assert.ErrorIs(t, err, horovod.ErrStalled)
			assert.ErrorContains(t, err, fmt.Sprintf(`"x" was missing for 1h0m0s on rank %d`, late))
			if r.Rank() != late && assert.Equal(t, 1, r.logs.Len()) {
				assert.InDelta(t, 60, time.Since(start).Minutes(), 1)
				fields := r.logs.All()[0].ContextMap()
				assert.Equal(t, fmt.Sprintf("rank %d", late), fields["missing"])
				assert.Equal(t, []any{"x"}, fields["names"])
			}
			r.want(ctx, t, r.sum(ctx, "x", 10), 60)
		})
	}
}

func TestARankThatLeavesFailsTheOthersAtOnce(t *testing.T) {
	for name, leave := range map[string]func(ctx context.Context, r rank) error{
		"session": func(ctx context.Context, r rank) error { return r.Close(ctx) },
		"group":   func(_ context.Context, r rank) error { return r.g.Close() },
	} {
		for _, leaver := range []int{0, 1, 3, 19} {
			cluster(t, 20, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				start := time.Now()
				if first := r.sum(ctx, "x", 1); name == "group" {
					r.want(ctx, t, first, 210)
					time.Sleep(time.Second)
				} else {
					defer r.want(ctx, t, first, 210)
				}
				if r.Rank() == leaver {
					assert.NoError(t, leave(ctx, r))
					return
				}
				for range 2 {
					err := r.e.Wait(ctx, r.sum(ctx, "x", 1))
					assertBlames(t, err, leaver, "closed")
					assert.ErrorIs(t, err, collective.ErrRankLost)
				}
				assert.LessOrEqual(t, time.Since(start), time.Second)
			})
		}
	}
}

func TestRanksThatCloseWithDifferentCallsOpenDoNotWaitForEachOther(t *testing.T) {
	cluster(t, 2, horovod.Config{StallTimeout: -1}, func(ctx context.Context, t *testing.T, r rank) {
		x := r.sum(ctx, strconv.Itoa(r.Rank()), 1)
		assert.NoError(t, r.Close(ctx))
		assertBlames(t, r.e.Wait(ctx, x), 1-r.Rank(), "closed")
		assert.ErrorIs(t, r.e.Wait(ctx, r.sum(ctx, "late", 1)), horovod.ErrClosed)
	})
}

func TestCloseThatGivesUp(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 1 {
			time.Sleep(time.Minute)
			assertBlames(t, r.e.Wait(ctx, r.sum(ctx, "x", 1)), 0, "gave up")
			return
		}
		x := r.sum(ctx, "x", 1)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.ErrorContains(t, r.Close(short), `gave up on ["x"]`)
		assert.ErrorIs(t, r.e.Wait(ctx, x), context.DeadlineExceeded)
	})
}

func TestAbortEndsTheSession(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if time.Sleep(time.Second); r.Rank() == 2 {
			r.g.Abort(errBoom)
		}
		err := r.e.Wait(ctx, r.sum(ctx, "x", 1))
		assertBlames(t, err, 2, "boom")
		assert.ErrorIs(t, err, collective.ErrAborted)
	})
}
