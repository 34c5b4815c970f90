package kvstore_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

// A fault in the workers' session can leave one worker with the decision on a round, and another without. The first
// must not then wait at a server for the second, which here does not close until the first has returned.
func TestNoWorkerWaitsForOneWhoseSessionHasEnded(t *testing.T) {
	const size = 3
	for faulty := range size {
		for call := 1; call < 90; call++ {
			synctest.Test(t, func(t *testing.T) {
				var ranks, working sync.WaitGroup
				working.Add(size)
				for _, b := range local.New(size) {
					ranks.Go(func() {
						g := collective.New(testutil.Inject(b, 0, testutil.Fault{Kind: testutil.Fail, Rank: faulty, Call: call}))
						defer g.Close()
						finish := sync.OnceFunc(working.Done)
						defer finish()
						_ = runRank(t.Context(), t, g, kvstore.Config{Updater: twice}, func(ctx context.Context, w worker) {
							w.Init(ctx, "w", scalar(0))
							for range 4 {
								w.Push(ctx, "w", scalar(1))
							}
							out := scalar(0)
							w.Pull(ctx, "w", out)
							if w.e.Wait(ctx, out) == nil {
								assert.Equal(t, []float32{4 * 2 * size}, tensor.Data[float32](out))
							}
							finish()
							working.Wait()
						})
					})
				}
				ranks.Wait()
			})
		}
	}
}
