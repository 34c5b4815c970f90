package kvstore_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

// faultyJob runs body on three workers, with a fault on one call of one of them, which may abort a second later.
func faultyJob(t *testing.T, fault testutil.Fault, abort bool, run body) {
	synctest.Test(t, func(t *testing.T) {
		var ranks, working sync.WaitGroup
		working.Add(3)
		for _, b := range local.New(3) {
			ranks.Go(func() {
				g := collective.New(testutil.Inject(b, 0, fault))
				defer g.Close()
				if abort && g.Rank() == fault.Rank {
					defer time.AfterFunc(time.Second, func() { g.Abort(io.EOF) }).Stop()
				}
				finish := sync.OnceFunc(working.Done)
				defer finish()
				_ = runRank(t.Context(), t, g, kvstore.Config{Updater: twice}, func(ctx context.Context, w worker) {
					run(ctx, w)
					finish()
					working.Wait() // so that no worker is released by another's Close
				})
			})
		}
		ranks.Wait()
	})
}

func pushAndPull(ctx context.Context, w worker) {
	w.Init(ctx, "w", filled(0))
	for range 4 {
		w.Push(ctx, "w", filled(1))
	}
	out := filled(0)
	w.Pull(ctx, "w", out)
	if err := w.e.Wait(ctx, out); err == nil {
		assert.Equal(w.t, []float32{4 * 2 * 3}, tensor.Data[float32](out))
	} else {
		assert.True(w.t, errors.Is(err, collective.ErrAborted) || errors.Is(err, collective.ErrRankLost), err)
	}
}

// A fault in the workers' session can leave one worker with the decision on a round, and another without.
func TestNoWorkerWaitsForOneWhoseSessionHasEnded(t *testing.T) {
	for n := range 3 * 90 {
		faultyJob(t, testutil.Fault{Kind: testutil.Fail, Rank: n % 3, Call: 1 + n/3}, false, pushAndPull)
	}
}

func TestAnAbortEndsAStoreAtAnyPoint(t *testing.T) {
	for n := range 3 * 40 {
		faultyJob(t, testutil.Fault{Kind: testutil.Hang, Rank: n % 3, Call: 1 + n/3}, true, pushAndPull)
	}
}
