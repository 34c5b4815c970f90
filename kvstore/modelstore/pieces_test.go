package modelstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

// onRanks runs so many ranks that share a folder.
func onRanks(t testing.TB, dir string, ranks int, run func(f pieces.Folder, rank int)) {
	t.Helper()
	require.NoError(t, collective.RunLocal(t.Context(), ranks, func(_ context.Context, g *collective.Group) error {
		run(pieces.Folder{Dir: dir, Group: g, Timeout: time.Minute}, g.Rank())
		return nil
	}))
}

// runOf returns the piece that has some elements of one of a model's tensors.
func runOf(m model, name string, from, to int) pieces.Piece {
	return pieces.Piece{Name: name, Shape: m[name].Shape(), Data: m[name].Buffer().Slice(from, to)}
}

func pieceOf(name string, joining pieces.Joining, t *tensor.Tensor) pieces.Piece {
	return pieces.Piece{Name: name, Shape: t.Shape(), Joining: joining, Data: t.Buffer()}
}

// cut returns a rank's share of the elements of each tensor, which takes no notice of rows.
func cut(c *modelstore.Checkpoint, rank, ranks int) pieces.Contents {
	contents := pieces.Contents{Iteration: c.Iteration, Metadata: c.Metadata}
	for name, t := range c.Tensors {
		contents.Pieces = append(contents.Pieces, runOf(c.Tensors, name, t.Len()*rank/ranks, t.Len()*(rank+1)/ranks))
	}
	return contents
}

func saveCut(t testing.TB, dir string, ranks, keep int, c *modelstore.Checkpoint) {
	t.Helper()
	onRanks(t, dir, ranks, func(f pieces.Folder, rank int) {
		path, err := pieces.Save(f, cut(c, rank, ranks), keep, nil)
		assert.NoError(t, err)
		assert.Equal(t, filepath.Join(dir, nameOf(c.Iteration)), path)
	})
}

// assertHolds reads each tensor in two runs.
func assertHolds(t testing.TB, c pieces.Checkpoint, want *modelstore.Checkpoint) {
	t.Helper()
	got := model{}
	for name, layout := range c.Layouts() {
		got[name] = tensor.Zeros(layout.DType, layout.Shape...)
		data := got[name].Buffer()
		assert.NoError(t, c.Read(name, 0, data.Slice(0, data.Len()/3)))
		assert.NoError(t, c.Read(name, data.Len()/3, data.Slice(data.Len()/3, data.Len())))
	}
	assert.Equal(t, want.Iteration, c.Iteration())
	assert.Equal(t, want.Metadata, c.Metadata())
	assert.True(t, equalModels(want.Tensors, got))
}

func assertOpens(t testing.TB, f pieces.Folder, want *modelstore.Checkpoint) (damaged []error) {
	t.Helper()
	c, damaged, err := pieces.OpenLatest(f, nil)
	if assert.NoError(t, err) {
		defer c.Close()
		assertHolds(t, c, want)
	}
	return damaged
}

func openAlone(t testing.TB, dir string) pieces.Checkpoint {
	c, _, err := pieces.OpenLatest(pieces.Folder{Dir: dir}, nil)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestPiecesMakeAnOrdinaryCheckpointForAnyRanks(t *testing.T) {
	want := whole(1)
	for _, savers := range []int{1, 2, 7} {
		dir := t.TempDir()
		saveCut(t, dir, savers, 0, want)
		require.Len(t, namesIn(dir), min(savers, 2))
		requireLatest(t, dir, want)
		for _, bounds := range [][]int{{0, tableRows}, threeRanks, {0, 0, 1, 1, 11, tableRows}} {
			require.NoError(t, job(dir, bounds, func(ctx context.Context, m member) { m.assertLoads(ctx, t, 1) }))
			onRanks(t, dir, len(bounds)-1, func(f pieces.Folder, _ int) { assert.Empty(t, assertOpens(t, f, want)) })
		}
	}
}

func TestPiecesOfEveryDTypeAndSize(t *testing.T) {
	want := golden()
	for _, dtype := range tensortest.StoredDTypes() {
		want.Tensors[dtype.String()] = tensortest.Noise(1, dtype, 5, 3)
	}
	want.Tensors["pairs"] = tensortest.Noise(2, tensor.F4E2M1x2, 7)
	want.Tensors["some blocks"] = tensortest.Noise(3, tensor.U8, 3, 500_001)
	want.Tensors["some stripes"] = tensortest.Noise(4, tensor.U8, 13<<20+1)
	for _, ranks := range []int{1, 4} {
		dir := t.TempDir()
		saveCut(t, dir, ranks, 0, want)
		requireLatest(t, dir, want)
		assertOpens(t, pieces.Folder{Dir: dir}, want)
	}
}

func TestWhichFileHoldsAPieceAndInWhatShape(t *testing.T) {
	want := model{
		"table": tensortest.Noise(1, tensor.F32, 5, 2), "scalar": floats(3).Reshape(), "empty": tensor.New[int8](0, 4),
		"stack": tensortest.Noise(2, tensor.F32, 2, 3), "pairs": tensortest.Noise(3, tensor.F4E2M1x2, 2), "no stack": tensor.New[int8](2, 0),
		"first": floats(1, 2), "later": floats(4, 5).Reshape(1, 2),
	}
	row := func(name string, i int, shape ...int) pieces.Piece {
		return pieceOf(name, pieces.Stacked, want[name].Slice(i, i+1).Reshape(shape...))
	}
	replica := func(name string) pieces.Piece { return pieceOf(name, pieces.Replicated, want[name]) }
	given := [][]pieces.Piece{
		{replica("first"), runOf(want, "table", 0, 0)},
		{runOf(want, "table", 0, 4), row("stack", 0, 3), row("pairs", 0), replica("first"), replica("later")},
		{runOf(want, "table", 4, 5), runOf(want, "scalar", 0, 1)},
		{runOf(want, "table", 5, 7), row("stack", 1, 3), row("no stack", 0, 0)},
		{runOf(want, "table", 7, 10), row("pairs", 1)},
		{runOf(want, "scalar", 1, 1), runOf(want, "empty", 0, 0), row("no stack", 1, 0), replica("later")},
		nil,
	}
	dir := t.TempDir()
	onRanks(t, dir, len(given), func(f pieces.Folder, rank int) {
		_, err := pieces.Save(f, pieces.Contents{Metadata: map[string]string{"from": fmt.Sprint(rank)}, Pieces: given[rank]}, 0, nil)
		assert.NoError(t, err)
	})
	requireLatest(t, dir, &modelstore.Checkpoint{Tensors: want, Metadata: map[string]string{"from": "0"}})

	wantShapes := map[int]map[string][]int{
		1: {"table": {2, 2}, "stack": {1, 3}, "pairs": {1}, "later": {1, 2}},
		2: {"table": {1}, "scalar": {1}},
		3: {"table": {2}, "stack": {1, 3}},
		4: {"table": {3}, "pairs": {1}},
	}
	require.Len(t, namesIn(filepath.Dir(shardOf(dir, 0, 1))), len(wantShapes))
	for rank, want := range wantShapes {
		shapes := map[string][]int{}
		for name, t := range must(modelstore.Load(shardOf(dir, 0, rank))).Tensors {
			shapes[name] = t.Shape()
		}
		require.Equal(t, want, shapes, "rank %d", rank)
	}
}

func TestPiecesThatNeedNoShardMakeOneFile(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, dir, 3, func(f pieces.Folder, _ int) {
		_, err := pieces.Save(f, pieces.Contents{Pieces: []pieces.Piece{pieceOf("w", pieces.Replicated, floats(1))}}, 0, nil)
		assert.NoError(t, err)
	})
	alone := pieces.Contents{Iteration: 1, Pieces: []pieces.Piece{pieceOf("w", pieces.Stacked, floats(1, 2))}}
	must(pieces.Save(pieces.Folder{Dir: dir}, alone, 0, nil))
	requireOnly(t, dir, 0, 1)
	requireLatest(t, dir, &modelstore.Checkpoint{Iteration: 1, Tensors: model{"w": floats(1, 2).Reshape(1, 2)}})

	path := must(pieces.Save(pieces.Folder{Dir: dir}, cut(golden(), 0, 1), 0, nil))
	require.Equal(t, must(os.ReadFile("testdata/v2.safetensors")), must(os.ReadFile(path)))
}

func TestOneRanksBadPiecesFailASaveOnAllAndTheNextWorks(t *testing.T) {
	type call struct {
		pieces.Folder
		pieces.Contents
		keep  int
		fault error
	}
	add := func(p pieces.Piece) func(*call) { return func(c *call) { c.Pieces = append(c.Pieces, p) } }
	one := floats(1).Buffer()
	for _, test := range []struct {
		want       string
		isMismatch bool
		spoil      func(*call)
	}{
		{errStep.Error(), false, func(c *call) { c.fault = errStep }},
		{"the name of the folder is empty", false, func(c *call) { c.Dir = "" }},
		{"are reserved", false, func(c *call) { c.Metadata = map[string]string{"varflow.x": ""} }},
		{"cannot save iteration -1", false, func(c *call) { c.Iteration = -1 }},
		{"cannot hold its name", false, add(pieces.Piece{Name: "__metadata__", Data: one})},
		{`"x": its data has no dtype`, false, add(pieces.Piece{Name: "x", Shape: []int{0}})},
		{`"x": there is no joining 3`, false, add(pieces.Piece{Name: "x", Joining: 3, Data: one})},
		{`"x": its shape is negative`, false, add(pieces.Piece{Name: "x", Shape: []int{-1, -1}, Data: one})},
		{`"x": safetensors cannot hold a scalar`, false, add(pieces.Piece{Name: "x", Data: tensor.NewBuffer(tensor.F4E2M1x2, 1)})},
		{"iteration 7", true, func(c *call) { c.Iteration = 7 }},
		{"keep 5", true, func(c *call) { c.keep = 5 }},
		{`"run" is given twice`, true, func(c *call) { c.Pieces = append(c.Pieces, c.Pieces[0]) }},
		{"runs have 2 elements", true, func(c *call) { c.Pieces = c.Pieces[1:] }},
		{"runs have 4 elements", true, func(c *call) { c.Pieces[0].Data = floats(1, 2).Buffer() }},
		{"float32[1 3] on rank", true, func(c *call) { c.Pieces[0].Shape = []int{1, 3} }},
		{"int32[3] on rank", true, func(c *call) { c.Pieces[0].Data = tensor.NewBuffer(tensor.I32, 1) }},
		{`"replica" differs between`, true, func(c *call) { c.Pieces[1].Data = floats(2).Buffer() }},
		{`"replica" is joined in one way`, true, func(c *call) { c.Pieces[1].Joining = pieces.Stacked }},
		{"must give all of it", true, add(pieces.Piece{Name: "x", Shape: []int{2}, Joining: pieces.Stacked, Data: one})},
	} {
		dir := t.TempDir()
		good := func() pieces.Contents {
			return pieces.Contents{Pieces: []pieces.Piece{{Name: "run", Shape: []int{3}, Data: one}, pieceOf("replica", pieces.Replicated, floats(1))}}
		}
		onRanks(t, dir, 3, func(f pieces.Folder, rank int) {
			for culprit := range 3 {
				c := call{Folder: f, Contents: good()}
				if rank == culprit {
					test.spoil(&c)
				}
				path, err := pieces.Save(c.Folder, c.Contents, c.keep, c.fault)
				assert.Empty(t, path)
				assert.ErrorContains(t, err, test.want)
				assert.Equal(t, test.isMismatch, errors.Is(err, collective.ErrMismatch), test.want)
				assert.Empty(t, namesIn(dir))
			}
			assert.NoError(t, f.Group.Barrier(t.Context())) // so that the folder stays empty until all have looked
			_, err := pieces.Save(f, good(), 0, nil)
			assert.NoError(t, err)
		})
	}
}

func TestOpenLatestFailsOnAllRanksAndTheNextWorks(t *testing.T) {
	onRanks(t, t.TempDir(), 3, func(f pieces.Folder, rank int) {
		errorOf := func(f pieces.Folder, fault error) error {
			c, _, err := pieces.OpenLatest(f, fault)
			assert.Nil(t, c)
			return err
		}
		assert.ErrorIs(t, errorOf(f, nil), modelstore.ErrNoCheckpoint)
		_, err := pieces.Save(f, cut(whole(1), rank, 3), 0, nil)
		assert.NoError(t, err)

		unnamed, fault := f, error(nil)
		if rank == 1 {
			unnamed.Dir, fault = "", errStep
		}
		assert.ErrorContains(t, errorOf(f, fault), errStep.Error())
		assert.ErrorContains(t, errorOf(unnamed, nil), "the name of the folder is empty")
		assertOpens(t, f, whole(1))
	})
}

func TestOpenLatestOpensTheStoredFormats(t *testing.T) {
	folderOf := func(name string) string {
		return filepath.Dir(write(t, filepath.Join(t.TempDir(), nameOf(12)), must(os.ReadFile("testdata/"+name))))
	}
	for dir, want := range map[string]*modelstore.Checkpoint{
		folderOf("v1.safetensors"): sample(12), folderOf("v2.safetensors"): golden(),
		"testdata/v2-sharded": golden(), "testdata/v2-runs": golden(),
	} {
		requireLatest(t, dir, want)
		onRanks(t, dir, 3, func(f pieces.Folder, _ int) { assertOpens(t, f, want) })
	}
}

func TestPiecesAreWrittenAsTheGoldenShards(t *testing.T) {
	dir := t.TempDir()
	saveCut(t, dir, 4, 0, golden())
	for rank := range 4 {
		require.Equal(t, must(os.ReadFile(shardOf("testdata/v2-runs", 12, rank))), must(os.ReadFile(shardOf(dir, 12, rank))))
	}
}

func TestOpenLatestPassesOverDamageInAnyShare(t *testing.T) {
	check := func(dir, name string) {
		for _, ranks := range []int{1, 2, 5} {
			onRanks(t, dir, ranks, func(f pieces.Folder, _ int) {
				if damaged := assertOpens(t, f, whole(1)); assert.Len(t, damaged, 1) {
					assert.ErrorContains(t, damaged[0], name)
				}
			})
		}
	}
	dir := t.TempDir()
	saveCut(t, dir, 3, 0, whole(1))
	for rank := range 3 {
		saveCut(t, dir, 3, 0, whole(2))
		shard := shardOf(dir, 2, rank)
		flipLastByte(t, shard)
		check(dir, filepath.Base(shard))
		require.NoError(t, os.Remove(shard))
		check(dir, filepath.Base(shard))
	}

	const blockBytes = 256 << 10
	path := must(modelstore.Save(dir, &modelstore.Checkpoint{Iteration: 2, Tensors: model{"w": tensor.New[uint8](2*blockBytes + 1)}}, 0))
	good := must(os.ReadFile(path))
	for block := range 3 {
		bad := slices.Clone(good)
		bad[len(bad)-1-block*blockBytes] ^= 1
		overwrite(t, path, bad)
		check(dir, nameOf(2))
	}
}

func TestRanksNeverOpenDifferentFiles(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	save(t, dirs[0], 1, 0)
	saveCut(t, dirs[1], 1, 0, whole(1))
	onRanks(t, "", 2, func(f pieces.Folder, rank int) {
		f.Dir = dirs[rank]
		_, _, err := pieces.OpenLatest(f, nil)
		assert.ErrorContains(t, err, "see different files")
	})
}

func TestPiecesArePrunedAndRewoundAndAnOpenCheckpointSurvives(t *testing.T) {
	dir := t.TempDir()
	saveCut(t, dir, 3, 2, whole(1))
	onRanks(t, dir, 3, func(f pieces.Folder, rank int) {
		c, _, err := pieces.OpenLatest(f, nil)
		if !assert.NoError(t, err) {
			return
		}
		for _, iteration := range []int{2, 3} {
			_, err := pieces.Save(f, cut(whole(iteration), rank, 3), 2, nil)
			assert.NoError(t, err)
		}
		assert.Len(t, namesIn(dir), 4)
		assertHolds(t, c, whole(1))
		c.Close()
		assert.ErrorIs(t, c.Read("dense", 0, floats(0).Buffer()), os.ErrClosed)
	})
	require.Len(t, must(modelstore.Rewind(dir, 2)), 1)
	requireLatest(t, dir, whole(2))
}

func TestAReadRefusesWhatTheCheckpointLacks(t *testing.T) {
	dir := t.TempDir()
	saveCut(t, dir, 2, 0, whole(1))
	c, one := openAlone(t, dir), floats(0).Buffer()
	for _, err := range []error{
		c.Read("absent", 0, one), c.Read("table", 0, one), c.Read("dense", -1, one), c.Read("dense", 1, one), c.Read("dense", math.MaxInt, one),
	} {
		require.ErrorIs(t, err, collective.ErrMismatch)
	}
}

func TestASmallReadChecksItsOwnPagesAndReadsNoOthers(t *testing.T) {
	dir, w := t.TempDir(), tensortest.Noise(1, tensor.U8, 100_000)
	path := must(modelstore.Save(dir, &modelstore.Checkpoint{Tensors: model{"w": w}}, 0))
	used, unused, into := openAlone(t, dir), openAlone(t, dir), tensor.NewBuffer(tensor.U8, 10)
	require.NoError(t, used.Read("w", 0, into))
	flipLastByte(t, path)

	require.ErrorContains(t, unused.Read("w", 0, into), "corrupt")
	require.ErrorContains(t, used.Read("w", w.Len()-10, into), "corrupt")
	require.NoError(t, used.Read("w", 4090, into))
	require.Equal(t, w.Buffer().Bytes()[4090:4100], into.Bytes())
}

func TestARankThatNeverGivesItsPiecesIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onRanks(t, t.TempDir(), 3, func(f pieces.Folder, rank int) {
			if rank == 2 {
				time.Sleep(time.Hour)
			}
			_, err := pieces.Save(f, pieces.Contents{}, 0, nil)
			assert.ErrorContains(t, err, "rank 2 has not come to Save of iteration 0")
		})
	})
}

// smallTensors returns each rank's pieces, when each of so many keys is on one rank, with three tensors of state.
func smallTensors(keys, ranks int) [][]pieces.Piece {
	const elements = 16
	noise := tensortest.Noise(1, tensor.F32, keys+elements+4).Buffer()
	given := make([][]pieces.Piece, ranks)
	for key := range keys {
		for i, family := range []string{"", "__kvstore__/state0/", "__kvstore__/state1/", "__kvstore__/state2/"} {
			p := pieces.Piece{Name: fmt.Sprintf("%skey-%06d", family, key), Shape: []int{elements}, Data: noise.Slice(key+i, key+i+elements)}
			given[key%ranks] = append(given[key%ranks], p)
		}
	}
	return given
}

func saveGiven(t testing.TB, dir string, given [][]pieces.Piece, iteration int) {
	onRanks(t, dir, len(given), func(f pieces.Folder, rank int) {
		_, err := pieces.Save(f, pieces.Contents{Iteration: iteration, Pieces: given[rank]}, 2, nil)
		assert.NoError(t, err)
	})
}

// readGiven has each rank read its pieces one at a time, on a few goroutines.
func readGiven(t testing.TB, dir string, given [][]pieces.Piece) {
	onRanks(t, dir, len(given), func(f pieces.Folder, rank int) {
		c, _, err := pieces.OpenLatest(f, nil)
		if !assert.NoError(t, err) {
			return
		}
		defer c.Close()
		var readers sync.WaitGroup
		for some := range slices.Chunk(given[rank], len(given[rank])/3) {
			readers.Go(func() {
				for _, p := range some {
					into := tensor.NewBuffer(p.Data.DType(), p.Data.Len())
					if err := c.Read(p.Name, 0, into); err != nil || !bytes.Equal(into.Bytes(), p.Data.Bytes()) {
						t.Errorf("%s is not read as it was saved: %v", p.Name, err)
						return
					}
				}
			})
		}
		readers.Wait()
	})
}

func TestTheIndexOfManySmallTensorsDoesNotGrowWithTheRanks(t *testing.T) {
	indexBytes := func(ranks int) int64 {
		dir := t.TempDir()
		saveGiven(t, dir, smallTensors(2000, ranks), 0)
		readGiven(t, dir, smallTensors(2000, 3))
		return must(os.Stat(filepath.Join(dir, nameOf(0)))).Size()
	}
	require.InEpsilon(t, indexBytes(2), indexBytes(16), 0.01)
}

func BenchmarkManySmallPieces(b *testing.B) {
	dir, given, iteration := b.TempDir(), smallTensors(100_000, 4), 0
	saveGiven(b, dir, given, iteration)
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			readGiven(b, dir, given)
		}
	})
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			iteration++
			saveGiven(b, dir, given, iteration)
		}
	})
}
