package kvstore_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

const splitElements = 1_000_000

func TestASplitKeyWithNoUpdaterIsSummedAndStoredWhoeverPulls(t *testing.T) {
	cluster(t, 3, kvstore.Config{}, func(ctx context.Context, w worker) {
		w.InitTable(ctx, "w", tensor.F32, splitElements)
		for round, onlyPushes := range []int{-1, 1, -1} {
			want := float32(round + 1)
			x := filled([]float32{1e16, -1e16, want}[w.g.Rank()], splitElements) // want only in rank order
			if w.g.Rank() == onlyPushes {
				w.Push(ctx, "w", x)
			} else {
				w.PushPull(ctx, "w", x, x)
				w.has(ctx, x, want)
			}
			w.holds(ctx, "w", want, splitElements)
		}
	})
}

// reducing is a back end with an all-reduce of its own, which counts the large ones and leaves them to the group.
type reducing struct {
	backend.Backend
	large *atomic.Int32
}

func (r reducing) AllReduce(_ context.Context, _, src tensor.Buffer, _ backend.ReduceOp) error {
	if src.Len() == splitElements {
		r.large.Add(1)
	}
	return errors.ErrUnsupported
}

// reducingInOrder also promises rank order.
type reducingInOrder struct{ reducing }

func (reducingInOrder) AddsInRankOrder() {}

func (r reducing) Split(ctx context.Context, ranks []int) (_ backend.Backend, err error) {
	r.Backend, err = r.Backend.Split(ctx, ranks)
	return r, err
}

func (r reducingInOrder) Split(ctx context.Context, ranks []int) (_ backend.Backend, err error) {
	r.Backend, err = r.Backend.Split(ctx, ranks)
	return r, err
}

func TestThatRoundIsAnAllReduceInRankOrder(t *testing.T) {
	for inOrder, want := range map[bool]int32{true: 2, false: 0} {
		var large atomic.Int32
		var ranks sync.WaitGroup
		for _, b := range local.New(2) {
			ranks.Go(func() {
				b := backend.Backend(reducing{b, &large})
				if inOrder {
					b = reducingInOrder{b.(reducing)}
				}
				g := collective.New(b)
				defer g.Close()
				assert.NoError(t, runRank(t.Context(), t, g, kvstore.Config{}, func(ctx context.Context, w worker) {
					x := filled(1, splitElements)
					w.Init(ctx, "w", x)
					w.PushPull(ctx, "w", x, x)
					w.has(ctx, x, 2)
				}))
			})
		}
		ranks.Wait()
		assert.Equal(t, want, large.Load(), "calls of the back end's own all-reduce")
	}
}

func TestAFaultInAPushPullOfASplitKeyLeavesNoWorkerWaiting(t *testing.T) {
	failures := 0
	stride := testsize.Choose(4, 1)     // A stride of 4 takes the ranks in turn.
	for n := 0; n < 3*90; n += stride { // The calls of a whole job are fewer.
		fault := testutil.Fault{Kind: testutil.Fail, Rank: n % 3, Call: 1 + n/3}
		faultyJobOf(t, kvstore.Config{}, fault, false, func(ctx context.Context, w worker) {
			x := tensor.Zeros(tensor.U8, splitElements)
			x.Buffer().Bytes()[0] = 1
			w.InitTable(ctx, "w", tensor.U8, splitElements)
			w.PushPull(ctx, "w", x, x)
			if err := w.e.Wait(ctx, x); err == nil {
				assert.EqualValues(t, 3, x.Buffer().Bytes()[0])
			} else if w.g.Rank() == 0 {
				failures++
				assert.True(t, errors.Is(err, collective.ErrAborted) || errors.Is(err, collective.ErrRankLost), err)
			}
		})
	}
	assert.Positive(t, failures)
}
