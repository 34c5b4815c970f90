package modelstore_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// run is one rank with one weight, which train makes equal to the iteration.
type run struct {
	*modelstore.Folder
	e   *engine.Engine
	dir string
	w   *tensor.Tensor
}

func startRun(t *testing.T, cfg modelstore.FolderConfig) (context.Context, run) {
	r := run{e: newEngine(t), dir: filepath.Join(t.TempDir(), "run"), w: floats(0)}
	r.Folder = must(modelstore.NewFolder(t.Context(), r.e, r.dir, cfg))
	return t.Context(), r
}

func (r run) save(ctx context.Context, iteration int, step ...vars.Ref) *modelstore.Saved {
	return r.Save(ctx, &modelstore.Checkpoint{Iteration: iteration, Tensors: model{"w": r.w}}, step...)
}

func (r run) train(ctx context.Context, iterations ...int) {
	for _, iteration := range iterations {
		linalg.Fill(ctx, r.e, r.w, float64(iteration))
		r.save(ctx, iteration)
	}
}

// weight returns what the ops pushed so far leave.
func (r run) weight(t *testing.T) float32 {
	t.Helper()
	require.NoError(t, r.e.Wait(t.Context(), r.w))
	return tensor.Data[float32](r.w)[0]
}

func trained(iteration int) *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Iteration: iteration, Tensors: model{"w": floats(float32(iteration))}}
}

// stopDisk holds every change to a folder up until resume is called.
func stopDisk(t *testing.T) (resume func()) {
	resumed := make(chan struct{})
	onEachChange(t, func() { <-resumed })
	return func() { close(resumed) }
}

func TestSavesReadInPushOrderAndEndInOrder(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{MemoryCopies: 3})
	var ended []string
	onEachChange(t, func() {
		for _, name := range namesIn(r.dir) {
			if name[0] != '.' && !slices.Contains(ended, name) {
				ended = append(ended, name)
			}
		}
	})
	// The first save is the last whose input is ready.
	slow := vars.New("slow")
	release := hold(ctx, r.e, slow)
	first := r.Save(ctx, trained(9), slow)
	r.train(ctx, 5, 3, 8)
	require.EqualValues(t, 8, r.weight(t))
	r.train(ctx, 1)
	release()
	require.NoError(t, r.e.WaitAll(ctx))

	require.Equal(t, filepath.Join(r.dir, nameOf(9)), first.Path())
	for i, iteration := range []int{9, 5, 3, 8, 1} {
		require.Equal(t, nameOf(iteration), ended[i])
		requireSame(t, trained(iteration), must(modelstore.Load(filepath.Join(r.dir, ended[i]))))
	}
}

func TestTrainingGoesOnUntilAllCopiesAreInUse(t *testing.T) {
	for copies, want := range map[int]int64{1: 2, 0: 3, 4: 5} {
		synctest.Test(t, func(t *testing.T) {
			ctx, r := startRun(t, modelstore.FolderConfig{MemoryCopies: copies})
			resume := stopDisk(t)
			var steps atomic.Int64
			for iteration := range 8 {
				r.e.Push(ctx, ops.Op{Run: func(context.Context) error {
					tensor.Data[float32](r.w)[0] = float32(steps.Add(1) - 1)
					return nil
				}}, vars.Write(r.w))
				r.save(ctx, iteration)
			}
			synctest.Wait()
			require.Equal(t, want, steps.Load())
			resume()
			require.NoError(t, r.Wait(ctx))
			for iteration := range 8 {
				requireSame(t, trained(iteration), must(modelstore.Load(filepath.Join(r.dir, nameOf(iteration)))))
			}
		})
	}
}

func TestASaveCopiesTensorsOfAnySizesAndKeepsNoMapOfTheCallers(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{Keep: 1})
	for iteration, size := range []int{3, 1<<20 + 1, 0, 5 << 19} { // the copy must grow, and is then too large
		content := func() *modelstore.Checkpoint {
			tensors := model{"a": tensortest.Noise(1, tensor.U8, size), "b": tensortest.Noise(2, tensor.F64, size/3)}
			return &modelstore.Checkpoint{Iteration: iteration, Tensors: tensors, Metadata: map[string]string{"k": "v"}}
		}
		c := content()
		require.NoError(t, r.Reserve(model{"a": c.Tensors["a"]}))
		release := hold(ctx, r.e, c.Tensors["a"])
		r.Save(ctx, c)
		clear(c.Tensors)
		clear(c.Metadata)
		release()
		require.NoError(t, r.Wait(ctx))
		requireLatest(t, r.dir, content())
		requireOnly(t, r.dir, iteration)
	}
}

func TestAFailedStepIsNeverSaved(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{Keep: 1, MemoryCopies: 1})
	r.train(ctx, 1)
	step := vars.New("step")
	fail(ctx, r.e, step)
	afterStep := r.save(ctx, 2, step)
	fail(ctx, r.e, r.w)
	afterWeights := r.save(ctx, 3)
	for _, saved := range []*modelstore.Saved{afterStep, afterWeights} {
		require.ErrorIs(t, r.e.Wait(ctx, saved), errStep)
		require.Empty(t, saved.Path())
	}
	require.ErrorContains(t, r.e.Wait(ctx, r.save(ctx, -1)), "cannot save iteration -1")
	require.ErrorContains(t, r.e.Wait(ctx, r.Save(ctx, nil)), "is nil")
	requireOnly(t, r.dir, 1)

	r.train(ctx, 4)
	require.NoError(t, r.e.WaitAll(ctx), "each failure has been reported once")
	requireLatest(t, r.dir, trained(4))
}

func TestAFailedWriteReachesWaitAllAndLeavesTrainingAlone(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	write(t, r.dir, nil) // a file in the folder's place
	r.train(ctx, 1)
	_, isPathError := errors.AsType[*fs.PathError](r.e.WaitAll(ctx))
	require.True(t, isPathError)
	require.EqualValues(t, 1, r.weight(t))

	require.NoError(t, os.Remove(r.dir))
	r.train(ctx, 2)
	require.NoError(t, r.Wait(ctx))
}

func TestWaitAndCloseTellWhetherTheLatestSaveIsOnTheDisk(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	require.NoError(t, r.Wait(ctx))
	r.train(ctx, 1)
	fail(ctx, r.e, r.w)
	r.save(ctx, 2)
	r.LoadLatest(ctx, model{"w": r.w})
	require.ErrorIs(t, r.Wait(ctx), errStep)
	require.ErrorIs(t, r.Close(ctx), errStep)
	require.ErrorIs(t, r.Close(ctx), errStep)
	require.ErrorIs(t, r.Wait(ctx), errStep)
}

func TestGoroutinesShareAFolder(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{MemoryCopies: 1})
	require.NoError(t, r.e.Wait(ctx, r.Save(ctx, trained(0))))
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for round := range 5 {
				r.Save(ctx, trained(4*round+caller))
				w := floats(-1)
				loaded := r.LoadLatest(ctx, model{"w": w})
				assert.NoError(t, r.e.Wait(ctx, loaded))
				assert.EqualValues(t, loaded.Iteration(), tensor.Data[float32](w)[0])
				assert.GreaterOrEqual(t, loaded.Iteration(), 4*round+caller)
			}
		})
	}
	callers.Wait()
	require.NoError(t, r.e.WaitAll(ctx))
	require.Len(t, namesIn(r.dir), 20)
}

func TestACopyIsWrittenThoughItsContextEnds(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	resume := stopDisk(t)
	stepCtx, cancel := context.WithCancel(ctx)
	r.train(stepCtx, 1, 2)
	linalg.Fill(ctx, r.e, r.w, 3)
	require.EqualValues(t, 3, r.weight(t))
	cancel()
	late := r.save(stepCtx, 3)
	resume()
	require.ErrorIs(t, r.e.Wait(ctx, late), context.Canceled)
	requireOnly(t, r.dir, 1, 2)
}

func TestClosingWaitsForTheSaves(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	r.train(ctx, 1)
	require.NoError(t, r.Close(ctx))
	requireOnly(t, r.dir, 1)
	require.ErrorContains(t, r.e.Wait(ctx, r.save(ctx, 2)), "closed")
	require.ErrorContains(t, r.e.Wait(ctx, r.LoadLatest(ctx, nil)), "closed")

	ctx, r = startRun(t, modelstore.FolderConfig{})
	r.train(ctx, 1, 2, 3, 4)
	require.NoError(t, r.e.Close(ctx))
	requireOnly(t, r.dir, 1, 2, 3, 4)
	require.NoError(t, r.Close(ctx))
}

func TestANilContextIsAnErrorAndNoPanic(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	var none context.Context
	require.ErrorContains(t, r.e.Wait(ctx, r.save(none, 1)), "context")
	require.ErrorContains(t, r.e.Wait(ctx, r.LoadLatest(none, nil)), "context")
}

func TestNewFolderRefusesBadSettings(t *testing.T) {
	e := newEngine(t)
	refusal := func(e *engine.Engine, dir string, cfg modelstore.FolderConfig) error {
		_, err := modelstore.NewFolder(t.Context(), e, dir, cfg)
		return err
	}
	require.ErrorContains(t, refusal(nil, "dir", modelstore.FolderConfig{}), "needs an engine")
	require.ErrorContains(t, refusal(e, "", modelstore.FolderConfig{}), `the folder is ""`)
	require.ErrorContains(t, refusal(e, "dir", modelstore.FolderConfig{Keep: -1}), "Keep -1")
	require.ErrorContains(t, refusal(e, "dir", modelstore.FolderConfig{MemoryCopies: -1}), "MemoryCopies -1")
}
