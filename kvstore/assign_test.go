package kvstore_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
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

func TestAFaultInAPushPullOfASplitKeyLeavesNoWorkerWaiting(t *testing.T) {
	failures := 0
	for n := range 2 * 40 {
		fault := testutil.Fault{Kind: testutil.Fail, Rank: n % 2, Call: 30 + n/2}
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
