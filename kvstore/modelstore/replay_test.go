package modelstore_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/vars"
)

func TestReplayedSavesAndLoadsAreTheSameCalls(t *testing.T) {
	run := func(replays func(rank int) bool) (histories [2][]string) {
		dir := t.TempDir()
		require.NoError(t, collective.RunLocal(t.Context(), len(histories), func(ctx context.Context, g *collective.Group) error {
			e, w, loaded, outcome := newEngine(t), floats(0), floats(0), new(vars.Var)
			f := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Group: g}))
			step := replaytest.RecordIf(t, replays(g.Rank()), e, func(ctx context.Context) {
				c := &modelstore.Checkpoint{Iteration: 7, Tensors: model{"w": w}, Metadata: map[string]string{"epoch": "1"}}
				inputs, into := []vars.Ref{outcome}, model{"w": loaded}
				after := []vars.Ref{f.Save(ctx, c, inputs...)}
				f.LoadInto(ctx, filepath.Join(dir, nameOf(7)), into, after...)
				f.LoadLatest(ctx, into)
				f.Rewind(ctx, 7, into)

				// The caller may reuse all that it gave.
				c.Iteration, c.Metadata["epoch"], c.Tensors["w"], inputs[0], into["w"], after[0] = 8, "2", nil, nil, nil, nil
			})

			var history replaytest.History
			release := replaytest.Hold(ctx, e, w)
			for i := range 4 {
				linalg.Fill(ctx, e, w, float64(i))
				e.Clear(ctx, outcome)
				if i == 2 {
					fail(ctx, e, outcome)
				}
				step(ctx)
				history.Note(ctx, e, loaded)
			}
			release()
			histories[g.Rank()] = append(history.Finish(ctx, e), fmt.Sprint(e.Stats()))
			return f.Close(ctx)
		}))
		requireLatest(t, dir, &modelstore.Checkpoint{Iteration: 7, Tensors: model{"w": floats(3)}, Metadata: map[string]string{"epoch": "1"}})
		return histories
	}
	want := run(func(int) bool { return false })
	require.Equal(t, want, run(func(rank int) bool { return rank == 1 }), "one rank replays")
	require.Equal(t, want, run(func(int) bool { return true }), "all ranks replay")
}

func TestEachReplayOverwritesTheResultOfASave(t *testing.T) {
	ctx, e, dir, w := t.Context(), newEngine(t), t.TempDir(), floats(1)
	f := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{}))
	var saved *modelstore.Saved
	replay := replaytest.Record(t, e, func(ctx context.Context) {
		saved = f.Save(ctx, &modelstore.Checkpoint{Iteration: 3, Tensors: model{"w": w}})
	})
	require.NoError(t, f.Wait(ctx))
	requireOnly(t, dir)

	for range 2 {
		replay(ctx)
		require.NoError(t, e.Wait(ctx, saved))
		require.Equal(t, filepath.Join(dir, nameOf(3)), saved.Path())

		fail(ctx, e, w)
		replay(ctx)
		require.ErrorIs(t, e.Wait(ctx, saved), errStep)
		require.ErrorIs(t, f.Wait(ctx), errStep)
		require.Empty(t, saved.Path())
		e.Clear(ctx, w)
	}
	require.ErrorIs(t, f.Close(ctx), errStep)
	replay(ctx)
	require.ErrorContains(t, e.Wait(ctx, saved), "closed")
}

func TestAReplayedSaveDoesNotHoldItsTensorsForTheOneBefore(t *testing.T) {
	ctx, e, w := t.Context(), newEngine(t), floats(1)
	f := must(modelstore.NewFolder(ctx, e, t.TempDir(), modelstore.FolderConfig{}))
	replay := replaytest.Record(t, e, func(ctx context.Context) { f.Save(ctx, &modelstore.Checkpoint{Tensors: model{"w": w}}) })
	resume := stopDisk(t)
	replay(ctx)
	replay(ctx)
	linalg.Fill(ctx, e, w, 2)
	require.NoError(t, e.Wait(ctx, w))
	resume()
	require.NoError(t, f.Wait(ctx))
}

func TestEachReplayOverwritesTheResultOfALoad(t *testing.T) {
	ctx, e, dir, into := t.Context(), newEngine(t), t.TempDir(), zerosLike(sample(0).Tensors)
	f := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{}))
	var loaded *modelstore.Loaded
	replay := replaytest.Record(t, e, func(ctx context.Context) { loaded = f.LoadLatest(ctx, into) })
	outcome := func() error {
		replay(ctx)
		return e.Wait(ctx, loaded)
	}
	require.ErrorIs(t, outcome(), modelstore.ErrNoCheckpoint)

	first := save(t, dir, 1, 0)
	flipLastByte(t, save(t, dir, 2, 0))
	require.NoError(t, outcome())
	require.Equal(t, first, loaded.Path())
	require.Len(t, loaded.Damaged(), 1)

	third := save(t, dir, 3, 0)
	require.NoError(t, outcome())
	require.Equal(t, 3, loaded.Iteration())
	require.Empty(t, loaded.Damaged())

	flipLastByte(t, first)
	flipLastByte(t, third)
	require.Error(t, outcome())
	require.Zero(t, loaded.Iteration())
	require.True(t, equalModels(sample(3).Tensors, into))
}

func TestAReplayLeavesOutAResultThatHasBeenFreed(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		e, w, loaded := newEngine(t), floats(5), floats(0)
		f := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Group: g}))
		var results []vars.Ref
		step := replaytest.RecordIf(t, true, e, func(ctx context.Context) {
			results = append(results, f.Save(ctx, &modelstore.Checkpoint{Iteration: 1, Tensors: model{"w": w}}))
			results = append(results, f.LoadLatest(ctx, model{"w": loaded}))
		})
		if g.Rank() == 1 {
			for _, result := range results {
				e.Free(ctx, result, nil)
			}
		}
		step(ctx)
		assert.NoError(t, e.WaitAll(ctx))
		assert.Equal(t, w.Buffer().Bytes(), loaded.Buffer().Bytes())
		return f.Close(ctx)
	}))
}

func TestSeveralGoroutinesReplayOneLoad(t *testing.T) {
	ctx, e, path, into := t.Context(), newEngine(t), save(t, t.TempDir(), 5, 0), zerosLike(sample(0).Tensors)
	replay := replaytest.Record(t, e, func(ctx context.Context) {
		loaded := modelstore.LoadInto(ctx, e, path, into)
		e.Push(ctx, ops.Op{Run: func(context.Context) error {
			assert.Equal(t, 5, loaded.Iteration())
			return nil
		}}, vars.Read(loaded))
	})
	var replayers sync.WaitGroup
	for range 4 {
		replayers.Go(func() { replay(ctx) })
	}
	replayers.Wait()
	require.NoError(t, e.WaitAll(ctx))
	require.True(t, equalModels(sample(5).Tensors, into))
}

func TestAtReplayGivesEachSaveItsOwnIteration(t *testing.T) {
	ctx, e, dir, state := t.Context(), newEngine(t), t.TempDir(), model{"w": floats(1)}
	folder := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{}))
	step := 0
	replay := replaytest.Record(t, e, func(ctx context.Context) {
		ops.AtReplay(ctx, func(ctx context.Context) {
			step++
			folder.Save(ctx, &modelstore.Checkpoint{Iteration: step, Tensors: state})
		})
	})
	replay(ctx)
	replay(ctx)
	require.NoError(t, folder.Wait(ctx))
	requireOnly(t, dir, 1, 2)
}

func TestReplayedCallsOfAStoreAreTheSameCalls(t *testing.T) {
	run := func(replays bool) []string {
		ctx, e, w := t.Context(), newEngine(t), floats(1)
		var s *modelstore.Store
		begin := replaytest.RecordIf(t, replays, e, func(ctx context.Context) {
			s = must(modelstore.New(ctx, e, model{"w": w}, modelstore.Config{}))
		})
		var history replaytest.History
		for range 2 {
			begin(ctx)
			step := replaytest.RecordIf(t, replays, e, func(ctx context.Context) {
				linalg.Scale(ctx, e, w, 2)
				s.Snapshot(ctx, 1)
				linalg.Scale(ctx, e, w, 3)
				s.Snapshot(ctx, 2)
				s.Snapshot(ctx, 2) // refused
				s.Restore(ctx, 0)
				s.Rewind(ctx, 1)
				s.Reset(ctx)
			})
			for range 3 {
				step(ctx)
				history.Note(ctx, e, w)
			}
			s.Snapshot(ctx, 9)
			require.Equal(t, []int{0, 9}, must(s.Iterations(ctx)))
		}
		return history.Finish(ctx, e)
	}
	require.Equal(t, run(false), run(true))
}

func TestCloseFailsRecordAndLeavesTheFolderOpen(t *testing.T) {
	ctx, e, dir := t.Context(), newEngine(t), t.TempDir()
	f := must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{}))
	replaytest.Refused(t, e, "Folder.Close", f.Close)
	f.Save(ctx, sample(1))
	require.NoError(t, f.Close(ctx))
	requireLatest(t, dir, sample(1))
}
