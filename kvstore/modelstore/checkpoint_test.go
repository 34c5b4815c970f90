package modelstore_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
)

// These tests are of what the blocking calls leave in a folder.

func TestKeepCountsOnlyWholeCheckpoints(t *testing.T) {
	for name, spoil := range map[string]func(path string){
		"truncated":   func(path string) { require.NoError(t, os.Truncate(path, 100)) },
		"a bad block": func(path string) { flipLastByte(t, path) },
		"newer":       func(path string) { write(t, path, newerFormat()) },
		"misnamed":    func(path string) { write(t, path, must(os.ReadFile("testdata/v2.safetensors"))) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			save(t, dir, 50, 0)
			save(t, dir, 100, 0)
			spoil(save(t, dir, 200, 0))
			save(t, dir, 250, 2)
			requireOnly(t, dir, 100, 200, 250)
		})
	}
}

func TestPruningRemovesOnlyWhatItUnderstands(t *testing.T) {
	dir := t.TempDir()
	others := map[string][]byte{
		nameOf(1): newerFormat(), nameOf(2): must(os.ReadFile("testdata/extra-key.safetensors")), nameOf(3): nil,
		nameOf(4) + "/inside": {1}, nameOf(12) + ".bak": {2}, "notes.txt": {3}, "checkpoint-shards-mine/file": {4},
	}
	for name, content := range others {
		write(t, filepath.Join(dir, name), content)
	}
	format1 := write(t, filepath.Join(dir, nameOf(12)), must(os.ReadFile("testdata/v1.safetensors")))
	later := save(t, dir, 5000, 0)

	thirteen := save(t, dir, 13, 2)
	require.FileExists(t, format1)
	save(t, dir, 14, 1)
	require.NoFileExists(t, format1)
	require.NoFileExists(t, thirteen)
	require.FileExists(t, later)
	for name, content := range others {
		require.Equal(t, string(content), string(must(os.ReadFile(filepath.Join(dir, name)))))
	}
}

func TestASaveUnderANameThatIsTaken(t *testing.T) {
	dir := t.TempDir()
	path := save(t, dir, 7, 0)
	again := &modelstore.Checkpoint{Iteration: 7, Tensors: model{"other": floats(1)}}
	must(modelstore.Save(dir, again, 0))
	requireOnly(t, dir, 7)
	requireLatest(t, dir, again)

	for _, k := range []string{"1", "2"} {
		write(t, path, []byte("precious "+k))
		save(t, dir, 7, 1)
		requireLatest(t, dir, sample(7))
		require.Equal(t, "precious "+k, string(must(os.ReadFile(filepath.Join(dir, "unreadable-"+k+"-"+nameOf(7))))))
	}

	write(t, path, newerFormat())
	_, err := modelstore.Save(dir, sample(7), 1)
	require.ErrorContains(t, err, "newer varflow")
	require.Equal(t, newerFormat(), must(os.ReadFile(path)))
	require.Len(t, namesIn(dir), 3)
}

func TestAnUnfinishedFileOfFormat1IsRemoved(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, ".unfinished-checkpoint-4242"), []byte("half a file"))
	save(t, dir, 1, 0)
	requireOnly(t, dir, 1)
}

func TestRewindSetsTheLaterOnesAside(t *testing.T) {
	dir := t.TempDir()
	for _, iteration := range []int{100, 300, 5000} {
		save(t, dir, iteration, 0)
	}
	first, err := modelstore.Rewind(dir, 100)
	require.NoError(t, err)
	requireLatest(t, dir, sample(100))

	for _, iteration := range []int{200, 300, 400} {
		save(t, dir, iteration, 3)
		requireLatest(t, dir, sample(iteration))
	}
	second := must(modelstore.Rewind(dir, 200))
	require.Empty(t, must(modelstore.Rewind(dir, 200)))
	save(t, dir, 6000, 1)

	require.Len(t, namesIn(dir), 5)
	for i, iteration := range []int{300, 5000, 300, 400} {
		requireSame(t, sample(iteration), must(modelstore.Load(slices.Concat(first, second)[i])))
	}
}

func TestARewindThatCannotBeDoneChangesNothing(t *testing.T) {
	dir := t.TempDir()
	flipLastByte(t, save(t, dir, 1, 0))
	save(t, dir, 3, 0)
	_, err := modelstore.Rewind(dir, 2)
	require.ErrorIs(t, err, modelstore.ErrNoCheckpoint)
	require.ErrorContains(t, err, "which has [1 3]")
	_, err = modelstore.Rewind(dir, 1)
	require.ErrorContains(t, err, "corrupt")
	requireOnly(t, dir, 1, 3)
}

func TestPruningSparesWhatARewindHasGoneBackTo(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 1, 0)
	save(t, dir, 2, 0)
	onEachChange(t, func() {
		// This is what a rewind to 1 in another process does, here between the removal of 2 and that of 1.
		if _, err := os.Stat(filepath.Join(dir, nameOf(2))); err != nil {
			_ = os.Rename(filepath.Join(dir, nameOf(3)), filepath.Join(dir, "abandoned-1-"+nameOf(3)))
		}
	})
	save(t, dir, 3, 1)
	require.Equal(t, []string{"abandoned-1-" + nameOf(3), nameOf(1)}, namesIn(dir))
}

func TestAnEmptyNameIsNotTheWorkingFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, ".", 1, 0)
	_, err := modelstore.Save("", sample(2), 1)
	require.ErrorContains(t, err, "the name of the folder is empty")
	c, _, err := modelstore.Latest("")
	require.True(t, c == nil && err == nil)
}

func TestANumberThatIsSpelledTwiceCountsOnce(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 1, 0)
	symlink(t, save(t, dir, 2, 0), filepath.Join(dir, "checkpoint-2.safetensors"))
	save(t, dir, 3, 3)
	require.FileExists(t, filepath.Join(dir, nameOf(1)))
	save(t, dir, 3, 2)
	require.Equal(t, []string{nameOf(2), nameOf(3), "checkpoint-2.safetensors"}, namesIn(dir))
}

func TestConcurrentSavesEachGetTheirOwnFile(t *testing.T) {
	dir := t.TempDir()
	var savers sync.WaitGroup
	for saver := range 8 {
		savers.Go(func() {
			for round := range 5 {
				// Two savers write each iteration.
				_, err := modelstore.Save(dir, sample(4*round+saver/2), 0)
				assert.NoError(t, err)
			}
		})
	}
	savers.Wait()
	require.Len(t, namesIn(dir), 20)
	for iteration := range 20 {
		requireSame(t, sample(iteration), must(modelstore.Load(filepath.Join(dir, nameOf(iteration)))))
	}
}

func TestLatestAlwaysFindsOneWhileOthersSaveAndPrune(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 0, 1)
	var savers sync.WaitGroup
	for saver := range 3 {
		savers.Go(func() {
			for round := range 20 {
				_, err := modelstore.Save(dir, sample(3*round+saver), 1)
				assert.NoError(t, err)
			}
		})
	}
	defer savers.Wait()
	for last := 0; last < 59 && !t.Failed(); {
		c, damaged, err := modelstore.Latest(dir)
		require.NoError(t, errors.Join(append(damaged, err)...))
		requireSame(t, sample(c.Iteration), c)
		require.GreaterOrEqual(t, c.Iteration, last)
		last = c.Iteration
	}
}

// TestAFolderBehavesAsItsModel mixes saves, damage and rewinds.
func TestAFolderBehavesAsItsModel(t *testing.T) {
	for seed := range uint64(30) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), ranktest.MemoryDir(t)
		var whole []int // in order
		for range 20 {
			iteration := random.IntN(8)
			at, isWhole := slices.BinarySearch(whole, iteration)
			switch []string{"save", "save", "damage", "rewind"}[random.IntN(4)] {
			case "save":
				keep := random.IntN(4)
				must(modelstore.Save(dir, sample(iteration), keep))
				if !isWhole {
					whole = slices.Insert(whole, at, iteration)
				}
				if keep > 0 {
					whole = whole[max(at+1-keep, 0):]
				}
			case "damage":
				if isWhole {
					flipLastByte(t, filepath.Join(dir, nameOf(iteration)))
					whole = slices.Delete(whole, at, at+1)
				}
			case "rewind":
				_, err := modelstore.Rewind(dir, iteration)
				require.Equal(t, isWhole, err == nil, "seed %d: %v", seed, err)
				if isWhole {
					whole = whole[:at+1]
				}
			}
			for iteration := range 8 {
				_, err := modelstore.Load(filepath.Join(dir, nameOf(iteration)))
				require.Equal(t, slices.Contains(whole, iteration), err == nil, "seed %d: %d: %v", seed, iteration, err)
			}
			c, _, _ := modelstore.Latest(dir)
			require.Equal(t, len(whole) == 0, c == nil, "seed %d", seed)
			require.True(t, c == nil || c.Iteration == slices.Max(whole), "seed %d", seed)
		}
	}
}
