package horovod_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

// recv pushes a receive of one number, under the name "x".
func (r rank) recv(ctx context.Context, from int) *tensor.Tensor {
	x := floats(-1)
	r.Recv(ctx, "x", x, from)
	return x
}

func TestAFailedMicroBatchDoesNotShiftTheNext(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		switch r.Rank() { // rank 0 takes no part, and leaves at once
		case 2:
			for i := range 3 {
				x := floats(float32(i))
				if i == 0 {
					r.fail(ctx, x)
				}
				r.Send(ctx, "x", x, 1)
			}
			assert.ErrorContains(t, r.e.WaitAll(ctx), `op "send x": rank 2: op "load": boom`)
		case 1:
			time.Sleep(time.Second)
			first, second, third := r.recv(ctx, 2), r.recv(ctx, 2), r.recv(ctx, 2)
			assertBlames(t, r.e.Wait(ctx, first), 2, "boom")
			r.want(ctx, t, second, 1)
			r.want(ctx, t, third, 2)
		}
	})
}

func TestPairsMayBePushedInAnyOrder(t *testing.T) {
	const size = 20 // so that some pairs are two links apart in the tree
	cluster(t, size, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		got := map[int]*tensor.Tensor{}
		for distance := 1; distance < size; distance++ {
			peer := (r.Rank() + distance) % size
			r.Send(ctx, "x", floats(float32(100*r.Rank()+peer)), peer)
			got[peer] = r.recv(ctx, peer)
		}
		r.want(ctx, t, r.sum(ctx, "x", 1), size*(size+1)/2)
		for peer, x := range got {
			r.want(ctx, t, x, float32(100*peer+r.Rank()))
		}
	})
}

func TestMessagesOfAnySizeAndPriorityArriveWhole(t *testing.T) {
	sizes := []int{3<<18 + 1, 0, 1, 1 << 18, 5, 1<<18 - 1}
	values := func(i int) []float32 {
		v := make([]float32, sizes[i])
		for j := range v {
			v[j] = float32(i + j)
		}
		return v
	}
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		got := make([]*tensor.Tensor, len(sizes))
		for i, n := range sizes {
			got[i] = tensor.New[float32](n)
			r.Send(ctx, fmt.Sprint(i%2), floats(values(i)...), 1-r.Rank(), horovod.Priority(i))
			r.Recv(ctx, fmt.Sprint(i%2), got[i], 1-r.Rank())
		}
		assert.NoError(t, r.e.WaitAll(ctx))
		for i, x := range got {
			assert.True(t, slices.Equal(values(i), tensor.Data[float32](x)), "message %d", i)
		}
	})
}

func TestASendEndsOnlyOnceItIsMatched(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		start := time.Now()
		if r.Rank() == 1 {
			time.Sleep(time.Second)
			r.want(ctx, t, r.recv(ctx, 0), 7)
			return
		}
		x := floats(7)
		r.Send(ctx, "x", x, 1)
		linalg.Fill(ctx, r.e, x, 8)
		r.want(ctx, t, x, 8)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestAWrongPairFailsBothAndTheNextWorks(t *testing.T) {
	for name, c := range map[string]struct {
		recv func(ctx context.Context, r rank)
		want string
	}{
		"shape": {
			func(ctx context.Context, r rank) { r.Recv(ctx, "x", tensor.New[float32](1, 1), 0) },
			"mismatch: rank 0 has message of float32[1], and rank 1 has message of float32[1 1]",
		},
		"dtype":  {func(ctx context.Context, r rank) { r.Recv(ctx, "x", tensor.New[int32](1), 0) }, "rank 1 has message of int32[1]"},
		"option": {func(ctx context.Context, r rank) { r.Recv(ctx, "x", floats(0), 0, horovod.Prescale(2)) }, "only an all-reduce"},
		"nil":    {func(ctx context.Context, r rank) { r.Recv(ctx, "x", nil, 0) }, "nil variable"},
		"step":   {func(ctx context.Context, r rank) { r.recv(horovod.WithStep(ctx, 4), 0) }, "rank 0 is at step 3, and rank 1 is at step 4"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				if r.Rank() == 0 {
					r.Send(horovod.WithStep(ctx, 3), "x", floats(1), 1)
					r.Send(ctx, "x", floats(2), 1)
				} else {
					c.recv(ctx, r)
					r.want(ctx, t, r.recv(ctx, 0), 2)
				}
				assert.ErrorContains(t, r.e.WaitAll(ctx), c.want)
				r.want(ctx, t, r.sum(ctx, "x", 1), 3)
			})
		})
	}
}

func TestAPeerThatDoesNotExistIsRefused(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for _, peer := range []int{-1, r.Rank(), 2} {
			err := r.e.Wait(ctx, r.recv(ctx, peer))
			assert.ErrorIs(t, err, collective.ErrMismatch)
			assert.ErrorContains(t, err, fmt.Sprintf("has no peer %d", peer))
		}
	})
}

func TestTheFailureOfASendGoesToItsScope(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 0 {
			x := floats(1)
			scoped, scope := r.e.Scope(ctx)
			r.Send(scoped, "x", x, 1)
			assert.ErrorIs(t, scope.Wait(ctx), collective.ErrRankLost)
			r.want(ctx, t, x, 1)
		}
	})
}

func TestAPeerThatHasJoinedFailsAPair(t *testing.T) {
	for _, joiner := range []int{1, 2} {
		for _, pairExists := range []bool{false, true} {
			cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				peer, inPair := 3-r.Rank(), r.Rank() > 0
				exchange := func() {
					r.Send(ctx, "x", floats(float32(r.Rank())), peer)
					r.want(ctx, t, r.recv(ctx, peer), float32(peer))
				}
				if inPair && pairExists {
					exchange()
				}
				if inPair && r.Rank() != joiner {
					time.Sleep(time.Second)
					r.Send(ctx, "x", floats(0), peer)
					err := r.e.Wait(ctx, r.recv(ctx, peer))
					assert.ErrorIs(t, err, collective.ErrMismatch)
					assertBlames(t, err, joiner, "it has joined")
					assert.ErrorContains(t, r.e.WaitAll(ctx), `op "send x"`)
				}
				_, err := r.Join(ctx)
				if assert.NoError(t, err); inPair {
					exchange()
				}
			})
		}
	}
}

func TestAPeerWhoseJoinHasFailedFailsAPairWithTheCause(t *testing.T) {
	for _, joiner := range []int{0, 1} {
		for _, pairExists := range []bool{false, true} {
			cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				switch peer := 1 - r.Rank(); r.Rank() {
				case 2:
					time.Sleep(time.Second)
					assert.NoError(t, r.Close(ctx))
				case joiner:
					if pairExists {
						r.Send(ctx, "x", floats(1), peer)
					}
					_, err := r.Join(ctx)
					assert.ErrorIs(t, err, collective.ErrRankLost)
					r.Send(ctx, "x", floats(2), peer)
					assert.ErrorIs(t, r.e.WaitAll(ctx), collective.ErrRankLost)
					time.Sleep(time.Minute) // so that it is not its Close that ends the peer's wait
				default:
					if pairExists {
						r.want(ctx, t, r.recv(ctx, peer), 1)
					}
					time.Sleep(2 * time.Second)
					err := r.e.Wait(ctx, r.recv(ctx, peer))
					assert.ErrorIs(t, err, collective.ErrMismatch)
					assert.Equal(t, 2, backend.BlameOf(err).LostRank, err)
				}
			})
		}
	}
}

func TestASendBeforeAJoinStillArrives(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 0 {
			r.Send(ctx, "x", floats(5), 1)
		} else {
			time.Sleep(time.Second)
			r.want(ctx, t, r.recv(ctx, 0), 5)
		}
		_, err := r.Join(ctx)
		assert.NoError(t, err)
	})
}

func TestALatePeerIsNamedAndDoesNotSlip(t *testing.T) {
	for _, late := range []int{1, 2} {
		cluster(t, 3, horovod.Config{StallWarning: time.Second, StallTimeout: time.Minute}, func(ctx context.Context, t *testing.T, r rank) {
			switch r.Rank() {
			case 0:
				time.Sleep(time.Hour)
			case late:
				time.Sleep(90 * time.Second)
				assert.ErrorIs(t, r.e.Wait(ctx, r.recv(ctx, 3-late)), horovod.ErrStalled)
				r.want(ctx, t, r.recv(ctx, 3-late), 2)
			default:
				r.Send(ctx, "x", floats(1), late)
				assert.ErrorContains(t, r.e.WaitAll(ctx), fmt.Sprintf(`"x from rank %d" was missing for 1m0s on rank %d`, r.Rank(), late))
				if stalls := r.logs.FilterMessageSnippet("stall").All(); assert.Len(t, stalls, 1) {
					assert.Equal(t, fmt.Sprint("rank ", late), stalls[0].ContextMap()["missing"])
				}
				r.Send(ctx, "x", floats(2), late)
				assert.NoError(t, r.e.WaitAll(ctx))
			}
		})
	}
}

func TestReceivesThatArePushedAheadAreNoStallWhileTheyArrive(t *testing.T) {
	for receiver := range 2 {
		cluster(t, 2, horovod.Config{StallWarning: 5 * time.Second, StallTimeout: 10 * time.Second}, func(ctx context.Context, t *testing.T, r rank) {
			for range 100 {
				if r.Rank() == receiver {
					r.recv(ctx, 1-receiver)
				} else {
					time.Sleep(time.Second)
					r.Send(ctx, "x", floats(1), receiver)
				}
			}
			assert.NoError(t, r.e.WaitAll(ctx))
			assert.Empty(t, r.logs.All())
		})
	}
}

func TestRanksThatCloseWithPairsOpenDoNotWaitForEachOther(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		start := time.Now()
		x := r.recv(ctx, (r.Rank()+1)%3)
		assert.NoError(t, r.Close(ctx))
		assert.ErrorIs(t, r.e.Wait(ctx, x), collective.ErrRankLost)
		assert.Zero(t, time.Since(start))
		assert.ErrorIs(t, r.e.Wait(ctx, r.recv(ctx, (r.Rank()+1)%3)), horovod.ErrClosed)
	})
}

func TestCloseThatGivesUpNamesAPair(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 1 {
			time.Sleep(10 * time.Second)
			return
		}
		x := r.recv(ctx, 1)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.ErrorContains(t, r.Close(short), `gave up on ["x from rank 1"]`)
		assert.ErrorIs(t, r.e.Wait(ctx, x), context.DeadlineExceeded)
	})
}

func TestAnAbortFailsThePairs(t *testing.T) {
	cluster(t, 3, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 0 {
			time.Sleep(time.Second)
			r.g.Abort(errBoom)
			return
		}
		err := r.e.Wait(ctx, r.recv(ctx, 3-r.Rank()))
		assert.ErrorIs(t, err, collective.ErrAborted)
		assertBlames(t, err, 0, "boom")
	})
}
