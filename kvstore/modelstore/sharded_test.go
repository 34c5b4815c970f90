package modelstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const tableRows, tableWidth = 12, 5

// whole returns a checkpoint with a table, an optimizer's state for that, and a tensor that all ranks hold.
func whole(iteration int) *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Iteration: iteration, Metadata: map[string]string{"from": "rank 0"}, Tensors: model{
		"table":                    tensortest.Noise(iteration, tensor.BF16, tableRows, tableWidth),
		"__kvstore__/state0/table": tensor.Wrap([]int64{int64(iteration)}).Reshape(),
		"__kvstore__/state1/table": tensortest.Noise(iteration+1, tensor.F32, tableRows, tableWidth),
		"dense":                    floats(float32(iteration)),
	}}
}

// member is one rank of a job that shards the table.
type member struct {
	*modelstore.Folder
	e        *engine.Engine
	g        *collective.Group
	from, to int // its rows
}

func join(ctx context.Context, g *collective.Group, dir string, keep int, bounds []int) (member, error) {
	m := member{e: must(engine.New(engine.Config{Workers: 1, StallWarning: -1})), g: g, from: bounds[g.Rank()], to: bounds[g.Rank()+1]}
	var err error
	m.Folder, err = modelstore.NewFolder(ctx, m.e, dir, modelstore.FolderConfig{Keep: keep, Group: g, Sharded: []string{"table"}})
	return m, err
}

// job runs one rank between each two bounds, with Keep 2. A failure that no rank has waited for is an error.
func job(dir string, bounds []int, rank func(ctx context.Context, m member)) error {
	return collective.RunLocal(context.Background(), len(bounds)-1, func(ctx context.Context, g *collective.Group) error {
		m, err := join(ctx, g, dir, 2, bounds)
		if err == nil {
			rank(ctx, m)
		}
		return errors.Join(err, m.e.Close(ctx))
	})
}

var threeRanks = []int{0, 4, 8, tableRows}

func (m member) part(iteration int) *modelstore.Checkpoint {
	c := whole(iteration)
	for _, name := range []string{"table", "__kvstore__/state1/table"} {
		c.Tensors[name] = c.Tensors[name].Slice(m.from, m.to)
	}
	c.Metadata["from"] = fmt.Sprint("rank ", m.g.Rank())
	return c
}

func (m member) save(ctx context.Context, iteration int) error {
	return m.e.Wait(ctx, m.Save(ctx, m.part(iteration)))
}

func saveSharded(t testing.TB, dir string, iterations ...int) {
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		for _, iteration := range iterations {
			m.Save(ctx, m.part(iteration))
		}
	}))
}

func (m member) assertLoads(ctx context.Context, t *testing.T, iteration int) *modelstore.Loaded {
	live := zerosLike(m.part(0).Tensors)
	loaded := m.LoadLatest(ctx, live)
	assert.NoError(t, m.e.Wait(ctx, loaded))
	assert.Equal(t, iteration, loaded.Iteration())
	assert.Equal(t, whole(iteration).Metadata, loaded.Metadata())
	assert.True(t, equalModels(m.part(iteration).Tensors, live), "rank %d", m.g.Rank())
	return loaded
}

func shardOf(dir string, iteration, rank int) string {
	return must(filepath.Glob(filepath.Join(dir, fmt.Sprintf("checkpoint-shards-%08d-*/rank-%05d.safetensors", iteration, rank))))[0]
}

func TestAnyRanksLoadWhatAnyHaveSaved(t *testing.T) {
	splits := [][]int{{0, tableRows}, {0, 7, tableRows}, threeRanks, {0, 0, 1, 1, 11, tableRows}}
	for _, savers := range splits {
		dir := t.TempDir()
		require.NoError(t, job(dir, savers, func(ctx context.Context, m member) { m.Save(ctx, m.part(1)) }))
		requireLatest(t, dir, whole(1))
		for _, loaders := range splits {
			require.NoError(t, job(dir, loaders, func(ctx context.Context, m member) { m.assertLoads(ctx, t, 1) }))
		}
	}
}

func TestEachRankReadsOnlyItsOwnRows(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1)
	// Each rank gets a folder of its own, which lacks the shard that it does not need.
	views := []string{t.TempDir(), t.TempDir()}
	for rank, needless := range []int{2, 0} {
		require.NoError(t, os.CopyFS(views[rank], os.DirFS(dir)))
		require.NoError(t, os.Remove(shardOf(views[rank], 1, needless)))
	}
	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		m := must(join(ctx, g, views[g.Rank()], 0, []int{0, 6, tableRows}))
		m.assertLoads(ctx, t, 1)
		return m.e.Close(ctx)
	}))
}

func TestABadShardSendsAllRanksToTheOneBeforeAndIsNotCounted(t *testing.T) {
	for name, spoil := range map[string]func(dir string){
		"damaged": func(dir string) { flipLastByte(t, shardOf(dir, 2, 2)) },
		"missing": func(dir string) { require.NoError(t, os.Remove(shardOf(dir, 2, 2))) },
		"swapped": func(dir string) { write(t, shardOf(dir, 2, 2), must(os.ReadFile(shardOf(dir, 2, 1)))) },
	} {
		dir := t.TempDir()
		saveSharded(t, dir, 1, 2)
		spoil(dir)
		require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
			if damaged := m.assertLoads(ctx, t, 1).Damaged(); assert.Len(t, damaged, 1, name) {
				assert.ErrorContains(t, damaged[0], "rank-00002.safetensors")
			}
			m.Save(ctx, m.part(3))
		}))
		requireSame(t, whole(1), must(modelstore.Load(filepath.Join(dir, nameOf(1)))))
	}
}

func TestShardsGoWithTheirCheckpointAndStayWithARenamedOne(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1, 2, 3, 3)
	require.Len(t, namesIn(dir), 4)

	best := filepath.Join(dir, "best.safetensors")
	require.NoError(t, os.Rename(filepath.Join(dir, nameOf(2)), best))
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		m.Save(ctx, m.part(9))
		m.Rewind(ctx, 3, nil)
		m.assertLoads(ctx, t, 3)
	}))
	save(t, dir, 10, 1)
	require.Len(t, namesIn(dir), 5)
	requireSame(t, whole(2), must(modelstore.Load(best)))
	requireSame(t, whole(9), must(modelstore.Load(filepath.Join(dir, "abandoned-1-"+nameOf(9)))))
}

func TestShardsStayWhileAnyFileNamesThem(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1, 2)
	best := write(t, filepath.Join(dir, "best.ckpt"), must(os.ReadFile(filepath.Join(dir, nameOf(1)))))
	abandoned := must(modelstore.Rewind(dir, 1))[0]
	write(t, filepath.Join(dir, nameOf(2)), must(os.ReadFile(abandoned))) // which undoes the rewind
	saveSharded(t, dir, 1)
	save(t, dir, 3, 1)
	require.Len(t, namesIn(dir), 5)
	requireSame(t, whole(1), must(modelstore.Load(best)))
	requireSame(t, whole(2), must(modelstore.Load(abandoned)))
}

func TestRanksLoadWhileAnotherJobReplacesTheCheckpoint(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1)
	var replaced atomic.Bool
	go func() {
		defer replaced.Store(true)
		assert.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
			for range 20 {
				m.Save(ctx, m.part(1))
			}
		}))
	}()
	for !replaced.Load() {
		assert.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
			assert.Empty(t, m.assertLoads(ctx, t, 1).Damaged())
		}))
	}
}

func TestASliceThatHasFailedOnOneRankIsLoadedOnNone(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1)
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		flat := floats(0, 0)
		if m.g.Rank() == 1 {
			fail(ctx, m.e, flat)
		}
		assert.ErrorContains(t, m.e.Wait(ctx, m.LoadLatest(ctx, model{"dense": flat.Slice(0, 1)})), errStep.Error())
		assert.Equal(t, []float32{0, 0}, tensor.Data[float32](flat))
	}))
}

func TestEveryLoadHealsATensorThatHasFailedOnOneRank(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 7)
	path := filepath.Join(dir, nameOf(7))
	for name, load := range map[string]func(context.Context, member, model) *modelstore.Loaded{
		"LoadInto": func(ctx context.Context, m member, w model) *modelstore.Loaded {
			return modelstore.LoadInto(ctx, m.e, path, w)
		},
		"Folder.LoadInto": func(ctx context.Context, m member, w model) *modelstore.Loaded { return m.LoadInto(ctx, path, w) },
		"LoadLatest":      func(ctx context.Context, m member, w model) *modelstore.Loaded { return m.LoadLatest(ctx, w) },
		"Rewind":          func(ctx context.Context, m member, w model) *modelstore.Loaded { return m.Rewind(ctx, 7, w) },
	} {
		for _, bounds := range [][]int{{0, tableRows}, threeRanks} {
			require.NoError(t, job(dir, bounds, func(ctx context.Context, m member) {
				w := floats(0)
				if m.g.Rank() == m.g.Size()-1 {
					fail(ctx, m.e, w)
					assert.ErrorIs(t, m.e.Wait(ctx, w), errStep)
				}
				scoped, scope := m.e.Scope(ctx)
				load(scoped, m, model{"dense": w})
				assert.NoError(t, errors.Join(scope.Wait(ctx), m.e.Wait(ctx, w)), name)
				assert.EqualValues(t, 7, tensor.Data[float32](w)[0], name)
			}))
		}
	}
}

func TestANilContextOnOneRankFailsTheCallOnAllAndTheNextWorks(t *testing.T) {
	require.NoError(t, job(t.TempDir(), threeRanks, func(ctx context.Context, m member) {
		given := ctx
		if m.g.Rank() == 1 {
			given = nil
		}
		assert.ErrorContains(t, m.e.Wait(ctx, m.Save(given, m.part(1))), "the context is nil")
		assert.ErrorContains(t, m.e.Wait(ctx, m.LoadLatest(given, nil)), "the context is nil")
		assert.NoError(t, m.save(ctx, 2))
		m.assertLoads(ctx, t, 2)
	}))
}

func TestAFreedVariableOnOneRankFailsTheCallOnAllAndChangesNothing(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1, 2)
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		w := floats(0)
		if m.g.Rank() == 1 {
			m.e.Free(ctx, w, nil)
		}
		assert.ErrorContains(t, m.e.Wait(ctx, m.Rewind(ctx, 1, model{"dense": w})), "used after Free")
		assert.ErrorContains(t, m.e.Wait(ctx, m.LoadInto(ctx, filepath.Join(dir, nameOf(1)), nil, w)), "used after Free")
		assert.Zero(t, tensor.Data[float32](w)[0])
		_ = m.e.WaitAll(ctx) // the engine has refused more than one op
		m.assertLoads(ctx, t, 2)
	}))
}

func TestClosingWithAnEndedContextLosesNoSave(t *testing.T) {
	dir := t.TempDir()
	var closed sync.WaitGroup
	closed.Add(3)
	onEachChange(t, closed.Wait)
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		interrupted, interrupt := context.WithCancel(ctx)
		c := m.part(1)
		m.Save(interrupted, c)
		assert.NoError(t, m.e.Do(ctx, func(context.Context) error { return nil }, vars.Write(c.Tensors["dense"])))
		interrupt()
		assert.ErrorIs(t, m.Close(interrupted), context.Canceled)
		closed.Done()
		assert.NoError(t, m.Close(ctx))
		assert.FileExists(t, filepath.Join(dir, nameOf(1)))
	}))
}

func TestALoadGivesUpWaitingWhenItsContextEndsAndTheNextCallWorks(t *testing.T) {
	for late := range 3 {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			saveSharded(t, dir, 1)
			require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
				if m.g.Rank() == late {
					time.Sleep(time.Minute)
				}
				live, start := zerosLike(m.part(0).Tensors), time.Now()
				for range 2 {
					brief, cancel := context.WithTimeout(ctx, time.Second)
					assert.ErrorIs(t, m.e.Wait(ctx, m.LoadLatest(brief, live)), context.DeadlineExceeded)
					cancel()
				}
				assert.LessOrEqual(t, time.Since(start), 2*time.Second) // of the test's own clock
				assert.True(t, equalModels(zerosLike(live), live))
				assert.NoError(t, m.save(ctx, 2))
				m.assertLoads(ctx, t, 2)
			}))
		})
	}
}

func TestOneRanksFaultFailsASaveOnAllAndTheNextWorks(t *testing.T) {
	table := func(c *modelstore.Checkpoint) *tensor.Tensor { return c.Tensors["table"] }
	for want, spoil := range map[string]func(ctx context.Context, m member, c *modelstore.Checkpoint){
		errStep.Error():            func(ctx context.Context, m member, c *modelstore.Checkpoint) { fail(ctx, m.e, table(c)) },
		`"dense" is nil`:           func(_ context.Context, _ member, c *modelstore.Checkpoint) { c.Tensors["dense"] = nil },
		"at Save of iteration 7":   func(_ context.Context, _ member, c *modelstore.Checkpoint) { c.Iteration = 7 },
		`"dense" differs between`:  func(_ context.Context, _ member, c *modelstore.Checkpoint) { c.Tensors["dense"] = floats(-1) },
		`lacks the sharded tensor`: func(_ context.Context, _ member, c *modelstore.Checkpoint) { delete(c.Tensors, "table") },
		`"table" is bfloat16[`:     func(_ context.Context, _ member, c *modelstore.Checkpoint) { c.Tensors["table"] = table(c).Reshape(20) },
		"has no rows to shard":     func(_ context.Context, _ member, c *modelstore.Checkpoint) { c.Tensors["table"] = tensor.New[int8]() },
	} {
		for culprit := range 3 {
			dir := t.TempDir()
			require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
				c := m.part(2)
				if m.g.Rank() == culprit {
					spoil(ctx, m, c)
				}
				assert.ErrorContains(t, m.e.Wait(ctx, m.Save(ctx, c)), want)
				assert.NoError(t, m.save(ctx, 1))
			}))
			require.Len(t, namesIn(dir), 2, want)
			requireLatest(t, dir, whole(1))
		}
	}
}

func TestOnlyRank0MayHaveATensorAlone(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		saveWithDenseOn := func(rank int) error {
			c := m.part(1)
			if m.g.Rank() != rank {
				delete(c.Tensors, "dense")
			}
			return m.e.Wait(ctx, m.Save(ctx, c))
		}
		assert.ErrorContains(t, saveWithDenseOn(1), `rank 1 has the tensor "dense", which is not Sharded`)
		assert.NoError(t, saveWithDenseOn(0))
	}))
	requireLatest(t, dir, whole(1))
}

func TestRanksNeverLoadDifferentFiles(t *testing.T) {
	paths := []string{fileOf(t, model{"w": floats(1)}), fileOf(t, model{"w": floats(2)})}
	require.NoError(t, job(t.TempDir(), []int{0, 6, tableRows}, func(ctx context.Context, m member) {
		assert.ErrorContains(t, m.e.Wait(ctx, m.LoadInto(ctx, paths[m.g.Rank()], model{"w": floats(0)})), "see different files")
	}))
}

func TestARankWhoseEngineHasClosedTellsTheOthers(t *testing.T) {
	var told sync.WaitGroup
	told.Add(2)
	require.NoError(t, job(t.TempDir(), threeRanks, func(ctx context.Context, m member) {
		if m.g.Rank() == 1 {
			assert.NoError(t, m.e.Close(ctx))
			m.Save(ctx, m.part(1))
			assert.ErrorIs(t, m.e.WaitAll(ctx), engine.ErrClosed)
			told.Wait() // so that they do not learn it from the end of its group
			return
		}
		assert.ErrorContains(t, m.save(ctx, 1), engine.ErrClosed.Error())
		told.Done()
	}))
}

func TestARankThatCannotWriteTellsTheOthers(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	saveSharded(t, dirs[0], 1)
	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		m := must(join(ctx, g, dirs[g.Rank()], 1, []int{0, 6, tableRows}))
		err := m.save(ctx, 2)
		assert.ErrorContains(t, err, "all ranks must see one folder")
		if failure, ok := errors.AsType[*collective.RankError](err); assert.True(t, ok) {
			assert.Equal(t, 1, failure.Rank)
		}
		return m.e.Close(ctx)
	}))
	require.Len(t, namesIn(dirs[0]), 2)
	requireLatest(t, dirs[0], whole(1))
}

func TestALoadThatDoesNotFitOneRankChangesNone(t *testing.T) {
	dir := t.TempDir()
	saveSharded(t, dir, 1)
	for want, change := range map[string]func(live model){
		`"absent" is missing`:                 func(live model) { live["absent"] = floats(0) },
		"the ranks' rows make bfloat16[11 5]": func(live model) { live["table"] = live["table"].Slice(1, 4) },
	} {
		require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
			live := zerosLike(m.part(0).Tensors)
			if m.g.Rank() == 2 {
				change(live)
			}
			err := m.e.Wait(ctx, m.LoadLatest(ctx, live))
			assert.ErrorIs(t, err, collective.ErrMismatch)
			assert.ErrorContains(t, err, want)
			assert.True(t, equalModels(zerosLike(live), live))
			m.assertLoads(ctx, t, 1)
		}))
	}
}

func TestRanksThatDisagreeOrLeaveFailAndDoNotHang(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		if m.g.Rank() == 1 {
			assert.ErrorIs(t, m.e.Wait(ctx, m.LoadLatest(ctx, nil)), collective.ErrMismatch)
			assert.NoError(t, m.Close(ctx))
			return
		}
		assert.ErrorIs(t, m.save(ctx, 1), collective.ErrMismatch)
		assert.ErrorIs(t, m.save(ctx, 1), collective.ErrRankLost)
	}))
	require.Empty(t, namesIn(dir))

	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		m, err := join(ctx, g, dir, g.Rank(), threeRanks)
		assert.ErrorContains(t, err, "NewFolder with Keep 1")
		return m.e.Close(ctx)
	}))
}

func TestARankThatNeverComesIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, job(t.TempDir(), threeRanks, func(ctx context.Context, m member) {
			if m.g.Rank() == 2 {
				time.Sleep(2 * time.Hour)
			}
			assert.ErrorContains(t, m.save(ctx, 1), "rank 2 has not come to Save of iteration 1")
		}))
	})
}
