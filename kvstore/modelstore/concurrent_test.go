package modelstore_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// crampedRun is a run whose engine has room for only a few ops.
func crampedRun(t *testing.T, maxPending int) (context.Context, run) {
	r := run{e: must(engine.New(engine.Config{Workers: 2, MaxPending: maxPending})), dir: t.TempDir(), w: floats(0)}
	t.Cleanup(func() { _ = r.e.Close(context.Background()) })
	r.Folder = must(modelstore.NewFolder(t.Context(), r.e, r.dir, modelstore.FolderConfig{}))
	return t.Context(), r
}

// race has the calls queue for room in the engine, each on a goroutine, and then lets them in. The engine takes their
// pushes in turn, so the ops of calls that make several are interleaved unless those prevent it. It needs synctest,
// and room for only one op.
func (r run) race(ctx context.Context, calls ...func()) {
	_ = r.e.WaitAll(ctx)
	release := hold(ctx, r.e, vars.New("obstacle"))
	var callers sync.WaitGroup
	for _, call := range calls {
		callers.Go(call)
		synctest.Wait()
	}
	release()
	callers.Wait()
	_ = r.e.WaitAll(ctx) // a rewind to an iteration that another has dropped fails
}

// In either order, both rewinds together leave iteration 0.
func TestRacingRewindsOfAStoreTakeEffectOneAfterTheOther(t *testing.T) {
	for first := range 2 {
		synctest.Test(t, func(t *testing.T) {
			ctx, r := crampedRun(t, 1)
			store := must(modelstore.New(ctx, r.e, model{"w": r.w}, modelstore.Config{}))
			linalg.Fill(ctx, r.e, r.w, 1)
			store.Snapshot(ctx, 1)
			r.race(ctx, func() { store.Rewind(ctx, first) }, func() { store.Rewind(ctx, 1-first) })
			require.Zero(t, r.weight(t))
			require.Equal(t, []int{0}, must(store.Iterations(ctx)))
		})
	}
}

// In either order, the store ends with the new iteration alone.
func TestASnapshotThatRacesARewindIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, r := crampedRun(t, 1)
		store := must(modelstore.New(ctx, r.e, model{"w": r.w}, modelstore.Config{Keep: 1}))
		r.race(ctx, func() { store.Rewind(ctx, 0) }, func() { store.Snapshot(ctx, 1) })
		require.Zero(t, r.weight(t))
		require.Equal(t, []int{1}, must(store.Iterations(ctx)))
	})
}

// Either the rewind abandons the new checkpoint, or that has the weights that the rewind has loaded.
func TestASaveThatRacesARewindNeverBringsAbandonedWeightsBack(t *testing.T) {
	for first := range 2 {
		synctest.Test(t, func(t *testing.T) {
			ctx, r := crampedRun(t, 1)
			r.train(ctx, 1, 2)
			calls := []func(){func() { r.Rewind(ctx, 1, model{"w": r.w}) }, func() { r.save(ctx, 3) }}
			r.race(ctx, calls[first], calls[1-first])
			latest, _, err := modelstore.Latest(r.dir)
			require.NoError(t, err)
			require.Equal(t, []float32{1}, tensor.Data[float32](latest.Tensors["w"]))
			require.EqualValues(t, 1, r.weight(t))
		})
	}
}

func TestASaveThatWaitsForRoomDoesNotBlockOneFromInsideAnOp(t *testing.T) {
	for maxPending := 1; maxPending <= 5; maxPending++ { // so that the engine fills up at each push of a save
		synctest.Test(t, func(t *testing.T) {
			ctx, r := crampedRun(t, maxPending)
			proceed, returned := make(chan struct{}), make(chan struct{})
			r.e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
				<-proceed
				r.save(ctx, 1)
				return nil
			}}, vars.Write(r.w))
			go func() {
				defer close(returned)
				for iteration := 2; iteration <= 5; iteration++ {
					r.save(ctx, iteration)
				}
			}()
			synctest.Wait()
			select {
			case <-returned:
				t.Error("Save has not waited for room")
			default:
			}
			close(proceed)
			<-returned
			require.NoError(t, r.e.WaitAll(ctx))
			requireOnly(t, r.dir, 1, 2, 3, 4, 5)
		})
	}
}

func TestASaveThatCloseOvertakesFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, r := crampedRun(t, 1)
		interrupted, interrupt := context.WithCancel(ctx)
		interrupt()
		var saved *modelstore.Saved
		r.race(ctx, func() { saved = r.save(ctx, 1) }, func() { _ = r.Close(interrupted) })
		require.ErrorContains(t, r.e.Wait(ctx, saved), "the Folder is closed")
		requireOnly(t, r.dir)
	})
}
